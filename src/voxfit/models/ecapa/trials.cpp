#include "voxfit/models/ecapa/trials.h"

#include <cmath>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "voxfit/base/text.h"
#include "voxfit/data/line_reader.h"
#include "voxfit/eval/detection.h"
#include "voxfit/ops/cpu/lanes.h"

namespace voxfit {

namespace {

constexpr int64_t kMostTrials = 100'000'000;
constexpr size_t kMostFaults = 1000;

std::optional<bool> label_of(std::string_view word) {
  const std::string lower = lower_case(word);
  if (lower == "1" || lower == "target" || lower == "tgt") return true;
  if (lower == "0" || lower == "nontarget" || lower == "imp") return false;
  return {};
}

class TrialScorer final : public Scorer {
 public:
  TrialScorer(const Dataset& dataset, const Trials& trials) : dataset_(dataset), trials_(trials) {}

  void add(int64_t example, const Output& output) override {
    width_ = static_cast<int>(output.embedding.size());
    directions_.resize(dataset_.size() * width_);
    const float length = std::sqrt(product(output.embedding.data(), output.embedding.data()));
    if (!std::isfinite(length))
      throw Error(dataset_.where(example), ": its embedding is not finite. In fp16, try precision=fp32.");
    for (int at = 0; at < width_; ++at)
      directions_[example * width_ + at] = output.embedding[at] / std::max(length, 1e-12F);
  }

  void finish(Json& scores) override {
    std::vector<ScoredTrial> scored;
    scored.reserve(trials_.size());
    trials_.for_each([&](int64_t enrol, int64_t test, bool is_target) {
      scored.push_back({cosine(enrol, test), is_target});
    });
    const DetectionFigures figures = detection_figures(scored);
    scores.update({{"loss", figures.min_cllr},
                   {"eer", figures.equal_error_rate},
                   {"min_dcf", figures.min_dcf},
                   {"trials", scored.size()}});
  }

  void write_trials(const Path& file) const override {
    AtomicFile lines(file);
    std::string waiting;
    trials_.for_each([&](int64_t enrol, int64_t test, bool is_target) {
      waiting +=
          concat(dataset_.id_of(enrol), " ", dataset_.id_of(test), is_target ? " target " : " nontarget ",
                 std::fixed, std::setprecision(5), cosine(enrol, test), "\n");
      if (std::ssize(waiting) < 64 * kKiB) return;
      lines.write(waiting);
      waiting.clear();
    });
    lines.write(waiting);
    lines.commit();
  }

 private:
  float product(const float* a, const float* b) const {
    return cpu::Lanes{}.sum(width_, [&](int at) { return a[at] * b[at]; });
  }

  float cosine(int64_t enrol, int64_t test) const {
    return product(&directions_[enrol * width_], &directions_[test * width_]);
  }

  const Dataset& dataset_;
  const Trials& trials_;
  int width_ = 0;
  std::vector<float> directions_;
};

}  // namespace

Trials::Trials(const Index& index, const Path& list, const std::string& encoding) {
  if (list.empty()) {
    pair_all(index);
  } else {
    read(index, list, encoding);
  }
  if (index.size() == 0) return;
  int64_t targets = 0;
  for_each([&](int64_t /*enrol*/, int64_t /*test*/, bool is_target) { targets += is_target ? 1 : 0; });
  const std::string file = list.empty() ? index.manifest() : list.string();
  if (targets > 0 && targets < size()) return;
  // What is left without the bad lines cannot be scored.
  for (Fault& fault : faults_) fault.skippable = false;
  if (faults_.empty()) {
    faults_.push_back(
        {file, 0,
         concat(file, ": gives ", targets, " pairs of one speaker and ", size() - targets,
                " of two, but scoring needs both kinds. Add speakers, or utterances of each.")});
  }
}

void Trials::pair_all(const Index& index) {
  if (index.size() * (index.size() - 1) / 2 > kMostTrials) {
    throw InputError(index.manifest(), ": its ", index.size(),
                     " utterances make more pairs than the limit of ", kMostTrials,
                     ". List those to score in data.trials.");
  }
  std::unordered_map<std::string, int32_t> numbers;
  for (int64_t example = 0; example < index.size(); ++example)
    speakers_.push_back(numbers.emplace(index.speaker(example), numbers.size()).first->second);
}

void Trials::read(const Index& index, const Path& list, const std::string& encoding) {
  std::unordered_map<std::string, int32_t> numbers;
  for (int32_t example = 0; example < index.size(); ++example) numbers.emplace(index.id(example), example);
  LineReader lines(list, encoding);
  for (std::optional<Line> line; faults_.size() < kMostFaults && (line = lines.next_filled());) {
    const auto fail = [&](const std::string& message) {
      // Reading stops at the last fault that is listed, so that one cannot be skipped.
      faults_.push_back({list, line->number, message, "unusable trial", faults_.size() + 1 < kMostFaults});
    };
    const std::string text = normalize_text(line->text);
    const std::vector<std::string_view> words = split_words(text);
    const auto is_id = [&](size_t word) { return numbers.contains(std::string(words[word])); };
    if (words.size() != 3 || (!label_of(words[0]) && !label_of(words[2]))) {
      fail(concat("found ", excerpt(text),
                  ", but a trial is two ids with a label before or after them: target, nontarget, 1 or 0."));
      continue;
    }
    const bool both_ways = label_of(words[0]) && label_of(words[2]);
    if (both_ways && is_id(0) && is_id(2)) {
      fail(concat("either end of ", excerpt(text), " could be the label. Write it as target or nontarget."));
      continue;
    }
    const size_t first = !label_of(words[2]) || (both_ways && is_id(2)) ? 1 : 0;
    if (!is_id(first) || !is_id(first + 1)) {
      fail(concat("the id ", excerpt(words[is_id(first) ? first + 1 : first]), " is not in ",
                  index.manifest(), ". Add it there, or remove the trial."));
      continue;
    }
    if (size() == kMostTrials)
      throw InputError(lines.where(line->number), "is past the limit of ", kMostTrials, " trials.");
    listed_.push_back({numbers[std::string(words[first])], numbers[std::string(words[first + 1])],
                       *label_of(words[first == 0 ? 2 : 0])});
  }
}

int64_t Trials::size() const {
  return std::ssize(listed_) + std::ssize(speakers_) * (std::ssize(speakers_) - 1) / 2;
}

void Trials::for_each(const std::function<void(int64_t, int64_t, bool)>& use) const {
  for (const Pair& pair : listed_) use(pair.enrol, pair.test, pair.is_target);
  for (int64_t enrol = 0; enrol < std::ssize(speakers_); ++enrol) {
    for (int64_t test = enrol + 1; test < std::ssize(speakers_); ++test)
      use(enrol, test, speakers_[enrol] == speakers_[test]);
  }
}

std::unique_ptr<Scorer> make_trial_scorer(const Dataset& dataset, const Trials& trials) {
  return std::make_unique<TrialScorer>(dataset, trials);
}

int64_t trial_scorer_bytes(const Dataset& dataset, const Trials& trials, int64_t embedding_width) {
  return dataset.size() * embedding_width * int64_t{sizeof(float)} +
         trials.size() * int64_t{sizeof(ScoredTrial)};
}

}  // namespace voxfit
