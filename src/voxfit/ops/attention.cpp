#include "voxfit/ops/attention.h"

#include "voxfit/ops/attention_kernel.h"
#include "voxfit/ops/kernels/rotary.h"
#include "voxfit/ops/launch.h"

namespace voxfit {
namespace {

void rotate(const Pass& pass, const Tensor& projected, const Packing& packing, int heads, const Tensor& table,
            float direction) {
  if (!table.defined()) return;
  with_type(projected.scalar_type(), [&]<class T>(T) {
    launch(pass.device, packing.rows(), width_of(projected),
           kernels::Rotate<T>{pointer<T>(projected), pointer(table), packing.places(), heads,
                              width_of(table) / 2, direction});
  });
}

}  // namespace

Tensor rotary_table(const Pass& pass, const Packing& packing, int64_t head_width) {
  constexpr int64_t kCostOfAnAngle = 50;
  Tensor table = pass.empty({packing.longest(), head_width});
  launch(pass.device, packing.longest(), head_width / 2,
         kernels::RotaryTable{pointer(table), width_of(table) / 2}, kCostOfAnAngle);
  return table;
}

Var attention(Pass& pass, const Var& projected, const Packing& packing, int heads, Dropout dropout,
              const Tensor& rotary) {
  require(projected.rows() == packing.rows() && projected.width() % (3L * heads) == 0, "attention: [",
          projected.rows(), ", ", projected.width(), "] for ", heads, " heads");
  rotate(pass, projected.value, packing, heads, rotary, 1);
  const AttentionInputs inputs{projected.value, packing, heads, pass.training ? dropout : Dropout{}};
  const AttentionResult result =
      pass.device == Device::kCpu ? cpu::attention(pass, inputs) : cuda::attention(pass, inputs);
  return pass.output(result.out, [=, &pass, backward = result.backward,
                                  source = projected.gradient](const Tensor& gradient) {
    const Tensor projected_gradient = backward(gradient);
    rotate(pass, projected_gradient, packing, heads, rotary, -1);
    source->add(projected_gradient);
  });
}

}  // namespace voxfit
