#include "voxfit/task/task.h"

#include <ATen/ops/from_blob.h>

namespace voxfit {

int64_t MicroBatch::input_rows() const {
  int64_t rows = 0;
  for (const Example& example : examples) rows += example.size.input;
  return rows;
}

Var MicroBatch::inputs_for(const Pass& pass, int64_t width) const {
  if (pass.device == Device::kCuda)
    return {upload_bytes(inputs, {input_rows(), width}, at::kFloat, pass.device), nullptr};
  // The CPU reads the loader's buffer itself, which the plan counts apart.
  if (!DryRun::active()) return {at::from_blob(const_cast<float*>(inputs), {input_rows(), width}), nullptr};
  const DryRun uncounted;
  return {pass.empty({input_rows(), width}), nullptr};
}

Packing MicroBatch::packing_for(const Pass& pass) const {
  std::vector<int64_t> lengths;
  std::vector<Key> keys;
  for (const Example& example : examples) {
    lengths.push_back(example.size.input);
    keys.push_back(example.key.value_or(Key{}).named("dropout"));
  }
  return {pass.device, lengths, std::move(keys)};
}

Outcome run_micro_batch(const Task& task, Hardware hardware, Purpose purpose, const MicroBatch& batch,
                        float loss_weight) try {
  Pass pass(hardware.device, hardware.operand_type, purpose == Purpose::kTrain, batch.strategy);
  if (purpose != Purpose::kTrain) return task.predict(pass, batch, purpose == Purpose::kEvaluate);
  const Var losses = task.losses(pass, batch);
  pass.backward(losses, loss_weight);
  return {download<float>(losses.value), {}};
} catch (const c10::OutOfMemoryError&) {
  throw OutOfMemory("no room on the GPU for a library's workspace");
}

}  // namespace voxfit
