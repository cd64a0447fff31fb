#include "voxfit/ops/pass.h"

#include <algorithm>
#include <utility>

#include "voxfit/ops/buffers.h"

namespace voxfit {

Gradient::Target Gradient::target() {
  const bool accumulate = sum_.defined();
  if (!accumulate) sum_ = allocate(shape_, type_, device_);
  return {sum_, accumulate};
}

Tensor Gradient::sum() {
  if (!target().accumulate) fill_zero(device_, sum_);
  return sum_;
}

void Gradient::add(Tensor part) {
  if (!sum_.defined() && part.scalar_type() == type_) {
    sum_ = std::move(part);
    return;
  }
  const auto [tensor, accumulate] = target();
  transfer(device_, part, tensor, {.accumulate = accumulate});
}

Tensor Pass::zeros(Shape shape, Type type) const {
  Tensor tensor = empty(shape, type);
  fill_zero(device, tensor);
  return tensor;
}

kernels::DropoutMask Pass::mask(const Packing& packing, Dropout dropout) const {
  if (!training || dropout.rate == 0) return {};
  return {packing.places(), dropout.site.bits, static_cast<uint32_t>(dropout.rate * 0x1p32),
          1 / (1 - dropout.rate)};
}

int64_t Pass::tile_rows(int64_t rows, int64_t bytes_per_row) const {
  return std::clamp<int64_t>(strategy.tile_bytes / bytes_per_row, 1, rows);
}

void Pass::for_tiles(int64_t rows, int64_t tile, c10::function_ref<void(int64_t, int64_t)> body) {
  for (int64_t first = 0; first < rows; first += tile) {
    body(first, std::min(tile, rows - first));
    if (DryRun::active()) return;
  }
}

Var Pass::output(Tensor value, const Uses& uses, std::function<void(Tensor)> backward) {
  something_learned_ |= uses.learns;
  // In a block that will be recomputed, this is the entry that the block will get.
  for (size_t at = 0; watcher != nullptr && at < uses.parameters.size(); ++at)
    uses_.push_back({uses.parameters[at], tape_.size()});
  if (!recording_ || !uses.learns) return {std::move(value), nullptr};
  return record(std::move(value), std::move(backward));
}

Var Pass::record(Tensor value, std::function<void(Tensor)> backward) {
  tape_.push_back({std::make_shared<Gradient>(value, device), std::move(backward)});
  return {std::move(value), tape_.back().gradient};
}

void Pass::without_gradients(c10::function_ref<void()> body) {
  const bool recording = std::exchange(recording_, false);
  const int blocks_run = blocks_run_;
  body();
  recording_ = recording;
  blocks_run_ = blocks_run;
}

Var Pass::block(const Var& input, const std::function<Var(const Var&)>& body) {
  if (blocks_run_++ >= strategy.recomputed_blocks || !recording_) return body(input);
  Tensor value;
  something_learned_ = false;
  without_gradients([&] { value = body(input).value; });
  if (!something_learned_) return {value, nullptr};
  return record(std::move(value), [this, input, body](Tensor gradient) {
    const size_t outer = tape_.size();
    body(input).gradient->add(std::move(gradient));
    unwind_to(outer);
  });
}

void Pass::backward(const Var& losses) {
  if (losses.gradient) fill_uniform(device, losses.gradient->target().tensor, {.centre = loss_weight}, {});
  if (watcher != nullptr) watcher->begin(uses_);
  while (!tape_.empty()) {
    unwind_to(tape_.size() - 1);
    if (watcher != nullptr) watcher->unwound_to(tape_.size());
  }
}

void Pass::unwind_to(size_t length) {
  while (tape_.size() > length) {
    const Entry entry = std::move(tape_.back());
    tape_.pop_back();
    if (Tensor gradient = entry.gradient->take(); gradient.defined()) entry.backward(std::move(gradient));
  }
}

}  // namespace voxfit
