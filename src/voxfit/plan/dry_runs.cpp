#include "voxfit/plan/dry_runs.h"

#include <algorithm>
#include <bit>

namespace voxfit {
namespace {

MicroBatch stand_in(std::span<const Example> examples, Strategy strategy) {
  MicroBatch batch{.examples = {examples.begin(), examples.end()}, .strategy = strategy};
  for (const Example& example : examples) batch.targets.emplace_back(example.size.target);
  return batch;
}

}  // namespace

DryRuns::DryRuns(const Task& task, Hardware hardware, Purpose purpose, ExampleSize typical)
    : task_(task), hardware_(hardware), purpose_(purpose) {
  const int64_t input = std::clamp<int64_t>(typical.input, 16, 4096);
  const int64_t target = std::clamp<int64_t>(typical.target, 4, 4096);
  if (purpose == Purpose::kTrain) {
    const DryRun dry;
    Pass pass(hardware.device, hardware.operand_type, true);
    task.losses(pass, stand_in(std::vector{Example{.size = {input, target}}}, {}));
    blocks_ = pass.blocks_run();
  }

  // The cost is bilinear in the two lengths, through four corners.
  const auto marginal = [&](int64_t input_rows, int64_t target_tokens) {
    constexpr int64_t kCount = 16;
    const auto peak = [&](int64_t count) {
      return peak_bytes(std::vector(count, Example{.size = {input_rows, target_tokens}}),
                        {.tile_bytes = tile_range(hardware.device).smallest});
    };
    return static_cast<double>(peak(2 * kCount) - peak(kCount)) / kCount;
  };
  const double corner = marginal(input, target);
  const double along_input = marginal(2 * input, target) - corner;
  const double along_target = marginal(input, 2 * target) - corner;
  const double twist = std::max(0.0, marginal(2 * input, 2 * target) - corner - along_input - along_target);
  cost_.per_pair = twist / static_cast<double>(input * target);
  cost_.per_input = std::max(0.0, along_input - twist) / static_cast<double>(input);
  cost_.per_target = std::max(0.0, along_target - twist) / static_cast<double>(target);
  cost_.per_example = std::max(1.0, corner - cost({input, target}));
}

int64_t DryRuns::peak_bytes(std::span<const Example> examples, Strategy strategy) const {
  Key key = Key{}.at(strategy.tile_bytes).at(strategy.recomputed_blocks);
  for (const Example& example : examples) key = key.at(example.size.input).at(example.size.target);
  auto& entry = memo_->peaks[key.bits % memo_->peaks.size()];
  if (const std::scoped_lock lock(memo_->mutex); entry.first == key.bits) return entry.second;

  const DryRun dry;
  run_micro_batch(task_, hardware_, purpose_, stand_in(examples, strategy));
  const std::scoped_lock lock(memo_->mutex);
  entry = {key.bits, dry.peak_bytes()};
  return entry.second;
}

void DryRuns::watch(TapeWatcher* watcher) const {
  const DryRun dry;
  run_micro_batch(task_, hardware_, purpose_, stand_in(std::vector(2, Example{.size = {16, 4}}), {}), 1,
                  watcher);
}

std::vector<Strategy> DryRuns::ladder(int64_t room) const {
  const TileRange range = tile_range(hardware_.device);
  std::vector<Strategy> rungs;
  const auto share = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(room / 8)));
  for (int64_t tile = std::clamp(share, range.smallest, range.largest); tile >= range.smallest; tile /= 2)
    rungs.push_back({tile, 0});
  for (int blocks = 1; blocks <= blocks_; ++blocks) rungs.push_back({range.smallest, blocks});
  return rungs;
}

}  // namespace voxfit
