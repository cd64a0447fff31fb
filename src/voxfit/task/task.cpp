#include "voxfit/task/task.h"

#include <ATen/ops/from_blob.h>

namespace voxfit {

namespace {

std::optional<Path> file_with_stem(const Path& folder, std::string_view stem) {
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().stem() == stem) return entry.path();
  }
  return {};
}

}  // namespace

int64_t MicroBatch::input_rows() const {
  int64_t rows = 0;
  for (const Example& example : examples) rows += example.size.input;
  return rows;
}

std::vector<int32_t> MicroBatch::joined_targets() const {
  std::vector<int32_t> all;
  for (const std::vector<int32_t>& target : targets) all.insert(all.end(), target.begin(), target.end());
  return all;
}

Var MicroBatch::inputs_for(const Pass& pass, int64_t width) const {
  if (pass.device == Device::kCuda)
    return {upload_bytes(inputs, {input_rows(), width}, at::kFloat, pass.device), nullptr};
  // The CPU reads the loader's buffer itself, which the plan counts apart.
  if (!DryRun::active()) return {at::from_blob(const_cast<float*>(inputs), {input_rows(), width}), nullptr};
  const DryRun uncounted;
  return {pass.empty({input_rows(), width}), nullptr};
}

Packing MicroBatch::packing_for(const Pass& pass, int64_t ExampleSize::* side) const {
  std::vector<int64_t> lengths;
  std::vector<Key> keys;
  for (const Example& example : examples) {
    lengths.push_back(example.size.*side);
    keys.push_back(example.key.value_or(Key{}).named("dropout"));
  }
  return {pass.device, lengths, std::move(keys)};
}

void Scorer::write_trials(const Path& /*file*/) const {
  throw InputError("scores is set, but only a speaker model has trials to score. Leave it out.");
}

Path stored_file(const Path& run_folder, std::string_view stem) {
  if (const std::optional<Path> file = file_with_stem(run_folder, stem)) return *file;
  throw InputError(run_folder.string(), ": has no file named ", stem,
                   ".*, which the run's weights need. Restore it.");
}

void store_file(const Path& run_folder, std::string_view stem, const Path& extension,
                std::string_view content) {
  // From an attempt that ended before its first checkpoint.
  while (const std::optional<Path> stale = file_with_stem(run_folder, stem)) std::filesystem::remove(*stale);
  write_file((run_folder / stem).replace_extension(extension), content);
}

void Task::export_to(const Path& /*folder*/) const {
  throw InputError(
      "No other toolkit loads this family of models. Its weights are in the run's checkpoints, as "
      "safetensors.");
}

std::vector<std::vector<Example>> groups_of(const std::vector<Example>& examples, int64_t size) {
  const int64_t total = std::ssize(examples);
  const int64_t count = ceil_div(total, size);
  std::vector<std::vector<Example>> groups(count);
  for (int64_t group = 0; group < count; ++group)
    groups[group].assign(examples.begin() + total * group / count,
                         examples.begin() + total * (group + 1) / count);
  return groups;
}

Outcome run_micro_batch(const Task& task, Hardware hardware, Purpose purpose, const MicroBatch& batch,
                        float loss_weight, TapeWatcher* watcher) try {
  Pass pass(hardware.device, hardware.operand_type, purpose == Purpose::kTrain, batch.strategy);
  if (purpose != Purpose::kTrain) return task.predict(pass, batch, purpose == Purpose::kEvaluate);
  pass.loss_weight = loss_weight;
  pass.watcher = watcher;
  const Var losses = task.losses(pass, batch);
  pass.backward(losses);
  return {download<float>(losses.value), {}};
} catch (const c10::OutOfMemoryError&) {
  throw OutOfMemory("no room on the GPU for a library's workspace");
}

}  // namespace voxfit
