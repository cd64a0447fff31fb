#include "voxfit/data/order.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/base/units.h"

namespace voxfit {
namespace {

// A keyed permutation of [0, count). A Feistel network permutes the numbers of just enough bits, and is
// applied again while the result is out of range (cycle walking). The halves are added rather than XORed,
// which reaches odd permutations too; narrow halves mix slowly, so small sets get more rounds.
int64_t permuted(int64_t place, int64_t count, Key key) {
  const int bits = std::max(4, static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1))));
  const int low_bits = bits / 2;
  const uint64_t low_mask = (uint64_t{1} << low_bits) - 1;
  const uint64_t high_mask = (uint64_t{1} << (bits - low_bits)) - 1;
  const uint64_t rounds = bits < 12 ? 16 : 6;
  do {
    uint64_t low = place & low_mask;
    uint64_t high = place >> low_bits;
    for (uint64_t round = 0; round < rounds; round += 2) {
      high = (high + key.at(low * rounds + round).bits) & high_mask;
      low = (low + key.at(high * rounds + round + 1).bits) & low_mask;
    }
    place = static_cast<int64_t>(high << low_bits | low);
  } while (place >= count);
  return place;
}

}  // namespace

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
  const Key key = seed_.named("order").at(epoch);
  // Amounts that fill the batch exactly must fit, however their sum rounds.
  double room = batch_.amount * (1 + 1e-12);
  std::vector<Visit> step;
  for (int64_t place = consumed % examples_; place < examples_; ++place) {
    const int64_t example = permuted(place, examples_, key);
    room -= batch_.unit == BatchSize::Unit::kExamples ? 1 : amount_of_(example);
    if (room < 0 && !step.empty()) break;
    step.push_back({example, epoch});
  }
  return step;
}

}  // namespace voxfit
