#include "voxfit/data/order.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/base/units.h"

namespace voxfit {
namespace {

// A keyed permutation of [0, count). A Feistel network permutes the pairs of digits in the smallest base that
// reaches `count`, and is applied again while the result is out of range (cycle walking), which is seldom.
// Small digits mix slowly, so small sets get more rounds.
class Permutation {
 public:
  Permutation(int64_t count, Key key)
      : count_(count),
        base_(std::max(4U, static_cast<uint32_t>(std::ceil(std::sqrt(static_cast<double>(count)))))),
        rounds_(base_ < 64 ? 16 : 6),
        key_(key) {}

  int64_t at(int64_t place) const {
    do {
      uint64_t high = place / base_;
      uint64_t low = place % base_;
      for (uint64_t round = 0; round < rounds_; ++round) {
        const uint64_t sum = high + ((key_.at(low * rounds_ + round).bits >> 32) * base_ >> 32);
        high = std::exchange(low, sum < base_ ? sum : sum - base_);
      }
      place = static_cast<int64_t>(high * base_ + low);
    } while (place >= count_);
    return place;
  }

 private:
  int64_t count_;
  uint32_t base_, rounds_;
  Key key_;
};

Permutation order_of(int64_t examples, Key seed, int64_t epoch) {
  return {examples, seed.named("order").at(epoch)};
}

}  // namespace

int64_t example_at(int64_t place, int64_t examples, Key seed, int64_t epoch) {
  return order_of(examples, seed, epoch).at(place);
}

BatchSize BatchSize::parse(const std::string& text) {
  if (const auto quantity = parse_quantity(text); quantity && quantity->value > 0) {
    const std::string unit = lower_case(quantity->unit);
    const bool whole = quantity->value == std::floor(quantity->value);
    if (unit == "s") return {quantity->value, Unit::kSeconds};
    if (whole && unit == "tok") return {quantity->value, Unit::kTokens};
    if (whole && unit.empty()) return {quantity->value, Unit::kExamples};
  }
  throw InputError(
      "batch is ", excerpt(text),
      ", but must be a positive number of examples (32), of audio seconds (600s) or of tokens (49152tok).");
}

StepOrder::StepOrder(int64_t examples, Key seed, BatchSize batch, std::function<double(int64_t)> amount_of)
    : examples_(examples), seed_(seed), batch_(batch), amount_of_(std::move(amount_of)) {
  require(examples > 0, "StepOrder needs at least one example");
}

std::vector<Visit> StepOrder::step_after(int64_t consumed) const {
  const int64_t epoch = consumed / examples_;
  const Permutation order = order_of(examples_, seed_, epoch);
  // Amounts that fill the batch exactly must fit, however their sum rounds.
  double room = batch_.amount * (1 + 1e-12);
  std::vector<Visit> step;
  for (int64_t place = consumed % examples_; place < examples_; ++place) {
    const int64_t example = order.at(place);
    room -= batch_.unit == BatchSize::Unit::kExamples ? 1 : amount_of_(example);
    if (room < 0 && !step.empty()) break;
    step.push_back({example, epoch});
  }
  return step;
}

}  // namespace voxfit
