#include "voxfit/eval/ctc_search.h"

#include "voxfit/eval/prefixes.h"

namespace voxfit {
namespace {

using kernels::Choice;
using kernels::kImpossible;
using kernels::log_add;

struct Hypothesis {
  Prefix prefix;
  double ends_in_blank = kImpossible;
  double ends_in_label = kImpossible;

  double score() const { return log_add(ends_in_blank, ends_in_label); }
};

std::vector<int32_t> best_path(std::span<const Choice> choices, int count) {
  std::vector<int32_t> labels;
  int32_t previous = kernels::kBlank;
  for (size_t first = 0; first < choices.size(); first += 1 + count) {
    const int32_t label =
        choices[first + 1].score > choices[first].score ? choices[first + 1].label : kernels::kBlank;
    if (label != kernels::kBlank && label != previous) labels.push_back(label);
    previous = label;
  }
  return labels;
}

}  // namespace

std::vector<int32_t> ctc_search(std::span<const Choice> choices, int count, int beam) {
  if (beam == 1) return best_path(choices, count);
  std::vector<Hypothesis> kept{{.ends_in_blank = 0}};
  for (size_t first = 0; first < choices.size(); first += 1 + count) {
    std::vector<Hypothesis> next;
    const auto add = [&](const Prefix& prefix, double Hypothesis::* ending, double score) {
      auto found = std::ranges::find(next, prefix, &Hypothesis::prefix);
      if (found == next.end()) found = next.insert(next.end(), {prefix});
      (*found).*ending = log_add((*found).*ending, score);
    };
    for (const Hypothesis& hypothesis : kept) {
      add(hypothesis.prefix, &Hypothesis::ends_in_blank, hypothesis.score() + choices[first].score);
      for (const Choice choice : choices.subspan(first + 1, count)) {
        if (choice.score < -2 * kSearchMargin) break;
        const bool repeats = choice.label == hypothesis.prefix.last();
        if (repeats)
          add(hypothesis.prefix, &Hypothesis::ends_in_label, hypothesis.ends_in_label + choice.score);
        add(hypothesis.prefix.extended(choice.label), &Hypothesis::ends_in_label,
            (repeats ? hypothesis.ends_in_blank : hypothesis.score()) + choice.score);
      }
    }
    keep_best(next, beam, &Hypothesis::score);
    kept = std::move(next);
  }
  return kept.front().prefix.labels();
}

}  // namespace voxfit
