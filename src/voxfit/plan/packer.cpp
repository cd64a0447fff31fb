#include "voxfit/plan/packer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <queue>

namespace voxfit {

Packer::Packer(const DryRuns& dry_runs, Limits limits)
    : dry_runs_(dry_runs),
      limits_(limits),
      ladder_(dry_runs.ladder(limits.room)),
      capacity_(std::max(1.0, static_cast<double>(limits.room - ladder_.front().tile_bytes))) {}

std::vector<MicroBatch> Packer::split(const std::vector<Example>& examples) {
  std::vector<MicroBatch> batches;
  if (dry_runs_.group_size() > 0) {
    for (const std::vector<Example>& group : groups_of(examples, dry_runs_.group_size()))
      batches.push_back({.examples = group, .strategy = strategy_for(group)});
  } else if (dry_runs_.pads()) {
    cut_by_size(examples, batches);
  } else {
    split_into(examples, 1, batches);
  }
  return batches;
}

// Largest first, each micro-batch as full as it can be, so that neighbours in size share one.
void Packer::cut_by_size(std::vector<Example> examples, std::vector<MicroBatch>& batches) {
  std::ranges::stable_sort(examples, std::greater(), &Example::size);
  for (std::span<const Example> rest = examples; !rest.empty();) {
    size_t count = 1;
    for (size_t more = std::bit_floor(rest.size()); more > 0; more /= 2) {
      if (count + more <= rest.size() && accepts(rest.first(count + more), ladder_.front())) count += more;
    }
    const std::span<const Example> own = rest.first(count);
    batches.push_back({.examples = {own.begin(), own.end()}, .strategy = strategy_for(own)});
    rest = rest.subspan(count);
  }
}

void Packer::split_into(const std::vector<Example>& examples, int64_t fewest,
                        std::vector<MicroBatch>& batches) {
  for (std::vector<Example>& group : deal(examples, fewest)) {
    if (group.size() == 1) {
      const Strategy strategy = strategy_for(group);
      batches.push_back({.examples = std::move(group), .strategy = strategy});
    } else if (accepts(group, ladder_.front())) {
      batches.push_back({.examples = std::move(group), .strategy = ladder_.front()});
    } else {
      split_into(group, 2, batches);
    }
  }
}

// Costliest first, each to the lightest group; then with more groups, until all are expected to fit.
std::vector<std::vector<Example>> Packer::deal(const std::vector<Example>& examples, int64_t fewest) const {
  // As a share of a micro-batch: of its memory or of its slot, whichever is more.
  const auto share = [&](const Example& example) {
    const double of_slot = static_cast<double>(dry_runs_.input_bytes(example.size)) /
                           static_cast<double>(std::max<int64_t>(limits_.input_bytes, 1));
    return std::min(1.0, std::max(dry_runs_.cost(example.size) / capacity_, of_slot));
  };
  std::vector<Example> sorted = examples;
  std::ranges::stable_sort(sorted, std::greater(), share);
  double total = 0;
  for (const Example& example : sorted) total += share(example);

  constexpr double kFull = 1 + 1e-9;
  for (auto count = std::max(fewest, static_cast<int64_t>(std::ceil(total / kFull)));;
       count += 1 + count / 16) {
    std::vector<std::vector<Example>> groups(std::min(count, std::ssize(sorted)));
    using Load = std::pair<double, size_t>;
    std::priority_queue<Load, std::vector<Load>, std::greater<>> lightest;
    for (size_t group = 0; group < groups.size(); ++group) lightest.emplace(0, group);
    double heaviest = 0;
    for (const Example& example : sorted) {
      const auto [load, group] = lightest.top();
      lightest.pop();
      groups[group].push_back(example);
      lightest.emplace(load + share(example), group);
      heaviest = std::max(heaviest, load + share(example));
    }
    if (heaviest <= kFull) return groups;
  }
}

Strategy Packer::strategy_for(std::span<const Example> examples) {
  const Example& example = examples.front();
  if (examples.size() == 1 && fit_alone_.covers(example.size)) return ladder_.front();
  if (accepts(examples, ladder_.front())) {
    fit_alone_.add(example);
    return ladder_.front();
  }
  const auto rung = std::ranges::partition_point(ladder_.begin() + 1, ladder_.end(), [&](Strategy strategy) {
    return dry_runs_.peak_bytes(examples, strategy) > limits_.ceiling;
  });
  const Strategy chosen = rung == ladder_.end() ? ladder_.back() : *rung;
  require(accepts(examples, chosen), "the plan overlooked an example of ", example.size.input, " rows and ",
          example.size.target, " tokens");
  return chosen;
}

bool Packer::accepts(std::span<const Example> examples, Strategy strategy) {
  int64_t input_bytes = 0;
  for (const Example& example : examples) input_bytes += dry_runs_.input_bytes(example.size);
  if (input_bytes > limits_.input_bytes) return false;
  const int64_t peak = dry_runs_.peak_bytes(examples, strategy);
  if (peak > limits_.ceiling) return false;
  highest_peak_ = std::max(highest_peak_, peak);
  return true;
}

}  // namespace voxfit
