#include <gmock/gmock.h>

#include <cmath>
#include <map>

#include "voxfit/eval/ctc_search.h"
#include "voxfit/eval/prefixes.h"
#include "voxfit/eval/transducer_search.h"

namespace voxfit {
namespace {

using kernels::Choice;
using Labels = std::vector<int32_t>;
using testing::ElementsAre;

constexpr int kClasses = 3;

// The blank, then the other classes, best first.
std::vector<Choice> random_choices(Key key, double blank_weight) {
  std::vector<double> weights{blank_weight * key.at(0).uniform(), key.at(1).uniform(), key.at(2).uniform()};
  std::vector<Choice> choices(kClasses);
  for (int label = 0; label < kClasses; ++label)
    choices[label] = {label,
                      static_cast<float>(std::log(weights[label] / (weights[0] + weights[1] + weights[2])))};
  if (weights[2] > weights[1]) std::swap(choices[1], choices[2]);
  return choices;
}

Labels most_probable(const std::map<Labels, double>& probabilities) {
  return std::ranges::max_element(probabilities, {}, [](const auto& entry) { return entry.second; })->first;
}

std::vector<Labels> best_of(const std::vector<std::vector<Candidate>>& beams) {
  std::vector<Labels> best(beams.size());
  std::ranges::transform(beams, best.begin(), [](const auto& beam) { return beam.front().labels; });
  return best;
}

// Scores depend on the frame and on all labels so far.
class FakeTransducer final : public TransducerScorer {
 public:
  using Scores = std::function<std::vector<Choice>(int32_t, const Labels&)>;
  FakeTransducer(Scores scores, int slots) : scores_(std::move(scores)), slots_(slots) {}

  void extend(const Extensions& extensions) override {
    const std::vector<Labels> before = slots_;
    for (size_t index = 0; index < extensions.labels.size(); ++index) {
      Labels& own = slots_.at(extensions.to[index]) = before.at(extensions.from[index]);
      if (extensions.labels[index] != kernels::kBlank) own.push_back(extensions.labels[index]);
    }
  }

  std::vector<Choice> score(const Labels& frames, const Labels& slots, int count) override {
    std::vector<Choice> all;
    for (size_t index = 0; index < frames.size(); ++index) {
      std::ranges::copy_n(scores_(frames[index], slots_.at(slots[index])).begin(), 1 + count,
                          std::back_inserter(all));
    }
    return all;
  }

 private:
  Scores scores_;
  std::vector<Labels> slots_;
};

TEST(TransducerSearch, GreedyEmitsSeveralLabelsInAFrameAndStopsAtTheLimit) {
  const auto scores = [](int32_t frame, const Labels& labels) {
    const bool emits = (frame == 2 && labels.size() < 3) || (frame == 19 && labels.size() < 4) || frame == 21;
    return std::vector<Choice>{{0, -1}, {static_cast<int32_t>(1 + labels.size() % 2), emits ? 0.0F : -2.0F}};
  };
  FakeTransducer model(scores, 2);
  EXPECT_THAT(best_of(TransducerSearch{1, 5}.run(model, {0, 20, 23}, 1)),
              ElementsAre(Labels{1, 2, 1, 2}, Labels{1, 2, 1, 2, 1}));
}

TEST(TransducerSearch, AWideBeamFindsTheMostProbableLabelsOverAllPaths) {
  for (uint64_t trial = 0; trial < 30; ++trial) {
    const auto scores = [&](int32_t frame, const Labels& labels) {
      Key key = Key{trial}.at(frame);
      for (const int32_t label : labels) key = key.at(label);
      return random_choices(key, 0.5 + static_cast<double>(labels.size() * labels.size()));
    };
    const TransducerSearch search{64, 3};
    const auto exhaustive = [&](int32_t first, int32_t end) {
      std::map<Labels, double> probabilities;
      const std::function<void(int32_t, int, const Labels&, double)> walk =
          [&](int32_t frame, int symbols, const Labels& labels, double probability) {
            if (frame == end) {
              probabilities[labels] += probability;
              return;
            }
            for (const Choice choice : scores(frame, labels)) {
              Labels longer = labels;
              longer.push_back(choice.label);
              if (choice.label == kernels::kBlank)
                walk(frame + 1, 0, labels, probability * std::exp(choice.score));
              if (choice.label != kernels::kBlank && symbols < search.most_symbols)
                walk(frame, symbols + 1, longer, probability * std::exp(choice.score));
            }
          };
      walk(first, 0, {}, 1);
      return most_probable(probabilities);
    };
    FakeTransducer model(scores, 2 * search.slots());
    EXPECT_THAT(best_of(search.run(model, {0, 3, 5}, 2)), ElementsAre(exhaustive(0, 3), exhaustive(3, 5)))
        << "trial " << trial;
  }
}

TEST(CtcSearch, GreedyJoinsRepeatsUnlessABlankPartsThem) {
  std::vector<Choice> choices;
  for (const int32_t label : {1, 1, 0, 1, 2, 2, 0})
    choices.insert(choices.end(), {{0, -1}, {std::max(label, 1), label == 0 ? -2.0F : 0.0F}});
  EXPECT_THAT(ctc_search(choices, 1, 1), ElementsAre(1, 1, 2));
}

TEST(CtcSearch, ScoresAndAWideBeamAgreeWithASumOverAllPaths) {
  constexpr int kFrames = 5;
  for (uint64_t trial = 0; trial < 30; ++trial) {
    std::vector<Choice> choices;
    for (int frame = 0; frame < kFrames; ++frame)
      std::ranges::copy(random_choices(Key{trial}.at(frame), 1), std::back_inserter(choices));
    std::map<Labels, double> probabilities;
    for (int path = 0; path < 243; ++path) {
      Labels labels;
      double score = 0;
      for (int frame = 0, rest = path, previous = 0; frame < kFrames; ++frame, rest /= kClasses) {
        const Choice choice = choices[frame * kClasses + rest % kClasses];
        if (choice.label != 0 && choice.label != previous) labels.push_back(choice.label);
        previous = choice.label;
        score += choice.score;
      }
      probabilities[labels] += std::exp(score);
    }
    EXPECT_EQ(ctc_search(choices, 2, 64), most_probable(probabilities)) << "trial " << trial;
    for (const auto& [labels, probability] : probabilities)
      EXPECT_NEAR(ctc_score(choices, 2, labels), std::log(probability), 1e-5);
  }
}

TEST(Prefix, AVeryLongOneIsFreedWithoutRecursion) {
  Prefix prefix;
  for (int label = 0; label < 500'000; ++label) prefix = prefix.extended(label);
  EXPECT_EQ(prefix.labels().size(), 500'000);
}

}  // namespace
}  // namespace voxfit
