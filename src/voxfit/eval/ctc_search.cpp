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

// The forward recursion over blanks (even positions) and labels (odd ones). Positions far behind the best are
// dropped from either end, so a long recording takes linear time.
double ctc_score(std::span<const Choice> choices, int count, const std::vector<int32_t>& labels) {
  constexpr double kMargin = 100;
  const int64_t positions = 2 * std::ssize(labels) + 1;
  std::vector<double> alpha(positions, kImpossible);
  alpha[0] = 0;
  for (int64_t low = 0, high = 0; !choices.empty(); choices = choices.subspan(1 + count)) {
    const auto frame = choices.first(1 + count);
    high = std::min(high + 2, positions - 1);
    for (int64_t s = high; s >= low; --s) {
      const int32_t label = s % 2 == 0 ? kernels::kBlank : labels[s / 2];
      if (s > 0) alpha[s] = log_add(alpha[s], alpha[s - 1]);
      if (s % 2 == 1 && s >= 3 && label != labels[s / 2 - 1]) alpha[s] = log_add(alpha[s], alpha[s - 2]);
      const auto listed = std::ranges::find(frame, label, &Choice::label);
      alpha[s] += listed != frame.end() ? listed->score : frame.back().score;
    }
    const double floor = *std::max_element(alpha.begin() + low, alpha.begin() + high + 1) - kMargin;
    while (alpha[low] < floor) alpha[low++] = kImpossible;
    while (alpha[high] < floor) alpha[high--] = kImpossible;
  }
  return positions > 1 ? log_add(alpha[positions - 1], alpha[positions - 2]) : alpha[0];
}

}  // namespace voxfit
