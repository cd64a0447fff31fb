#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "voxfit/base/random.h"

namespace voxfit {

// The work in one optimizer step.
struct BatchSize {
  enum class Unit : uint8_t { kExamples, kSeconds, kTokens };
  double amount = 0;
  Unit unit = Unit::kExamples;

  // "32", "600s" or "49152tok"; anything else throws an InputError that shows these forms.
  static BatchSize parse(const std::string& text);
};

// One use of an example.
struct Visit {
  int64_t example = 0;
  int64_t epoch = 0;
};

// The example at `place` in an epoch of a StepOrder.
int64_t example_at(int64_t place, int64_t examples, Key seed, int64_t epoch);

// The examples of every step, as a pure function of the seed and of how many have been consumed. Each epoch
// is a fresh permutation, computed without a table, so any place in a run is reached in constant time.
class StepOrder {
 public:
  // `amount_of(example)` is in the batch's unit.
  StepOrder(int64_t examples, Key seed, BatchSize batch, std::function<double(int64_t)> amount_of);

  // The step that follows `consumed` visits: as many examples as the batch holds, at least one, and never
  // past the end of an epoch.
  std::vector<Visit> step_after(int64_t consumed) const;

 private:
  int64_t examples_;
  Key seed_;
  BatchSize batch_;
  std::function<double(int64_t)> amount_of_;
};

}  // namespace voxfit
