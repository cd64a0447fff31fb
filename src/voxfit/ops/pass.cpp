#include "voxfit/ops/pass.h"

#include <algorithm>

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

Var Pass::output(Tensor value, std::function<void(Tensor)> backward) {
  if (!recording_) return {std::move(value), nullptr};
  tape_.push_back({std::make_shared<Gradient>(value, device), std::move(backward)});
  return {std::move(value), tape_.back().gradient};
}

Var Pass::block(const Var& input, const std::function<Var(const Var&)>& body) {
  if (blocks_run_++ >= strategy.recomputed_blocks || !recording_) return body(input);
  recording_ = false;
  Tensor value = body(input).value;
  recording_ = true;
  return output(std::move(value), [this, input, body](Tensor gradient) {
    const size_t outer = tape_.size();
    body(input).gradient->add(std::move(gradient));
    unwind_to(outer);
  });
}

void Pass::backward(const Var& losses, float weight) {
  fill_uniform(device, losses.gradient->target().tensor, {.centre = weight}, {});
  unwind_to(0);
}

void Pass::unwind_to(size_t length) {
  while (tape_.size() > length) {
    const Entry entry = std::move(tape_.back());
    tape_.pop_back();
    if (Tensor gradient = entry.gradient->take(); gradient.defined()) entry.backward(std::move(gradient));
  }
}

}  // namespace voxfit
