#include "voxfit/data/order.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "voxfit/base/error.h"

namespace voxfit {
namespace {

std::vector<int64_t> epoch_order(int64_t examples, Key seed, int64_t epoch) {
  std::vector<int64_t> order;
  for (const Visit visit : StepOrder(examples, seed, {1e9}, {}).step_after(epoch * examples))
    order.push_back(visit.example);
  return order;
}

// Pearson's statistic for equally likely cells, in standard deviations above its mean.
template <class Cell>
double unevenness(const std::map<Cell, double>& counts, double cells, double draws) {
  double statistic = -draws;
  for (const auto& [cell, count] : counts) statistic += count * count * cells / draws;
  return (statistic - (cells - 1)) / std::sqrt(2 * (cells - 1));
}

TEST(BatchSize, ReadsExamplesSecondsAndTokens) {
  EXPECT_EQ(BatchSize::parse("32").unit, BatchSize::Unit::kExamples);
  EXPECT_EQ(BatchSize::parse("2.5s").amount, 2.5);
  EXPECT_EQ(BatchSize::parse("49152tok").unit, BatchSize::Unit::kTokens);
  for (const char* text : {"", "0", "-3", "2.5", "1.5tok", "10min", "s"})
    EXPECT_THROW(BatchSize::parse(text), InputError) << text;
}

TEST(StepOrder, StepsFillTheBatchAndCutOneOrderThatHoldsEachExampleOnce) {
  const auto seconds = [](int64_t example) { return 1.0 + static_cast<double>(example % 9); };
  for (uint64_t trial = 0; trial < 60; ++trial) {
    const Key key = Key{1}.at(trial);
    const int64_t examples = 1 + key.at(0).below(trial % 2 == 0 ? 20 : 6000);
    const int64_t epoch = key.at(1).below(1'000'000);
    const double batch = 1 + 40 * key.at(2).uniform();
    const StepOrder order(examples, key, {batch, BatchSize::Unit::kSeconds}, seconds);
    const std::vector<int64_t> expected = epoch_order(examples, key, epoch);
    std::vector<int64_t> seen;
    while (std::ssize(seen) < examples) {
      const auto step = order.step_after(epoch * examples + std::ssize(seen));
      double total = 0;
      for (const Visit visit : step) {
        ASSERT_EQ(visit.epoch, epoch);
        seen.push_back(visit.example);
        total += seconds(visit.example);
      }
      ASSERT_TRUE(step.size() == 1 || (step.size() > 1 && total <= batch));
      ASSERT_TRUE(std::ssize(seen) >= examples || total + seconds(expected[seen.size()]) > batch);
    }
    ASSERT_EQ(seen, expected);
    std::ranges::sort(seen);
    for (int64_t example = 0; example < examples; ++example) ASSERT_EQ(seen[example], example);
  }
}

TEST(StepOrder, EveryOrderOfATinySetIsEquallyLikely) {
  double orders = 1;
  for (int examples = 2; examples <= 5; ++examples) {
    orders *= examples;
    std::map<std::vector<int64_t>, double> counts;
    for (int epoch = 0; epoch < 12000; ++epoch) ++counts[epoch_order(examples, {2}, epoch)];
    EXPECT_LT(unevenness(counts, orders, 12000), 5) << examples;
  }
}

TEST(StepOrder, NeighboursInAStepAreUnrelated) {
  for (const int64_t examples : {17, 100, 5000}) {
    std::map<int64_t, double> gaps;
    for (uint64_t seed = 0; seed < 50000; ++seed) {
      const auto step = StepOrder(examples, {seed}, {2}, {}).step_after(0);
      ++gaps[(step[1].example - step[0].example + examples) % examples];
    }
    EXPECT_LT(unevenness(gaps, static_cast<double>(examples - 1), 50000), 5) << examples;
  }
}

}  // namespace
}  // namespace voxfit
