#include "voxfit/ops/attention.h"

#include "voxfit/ops/attention_kernel.h"
#include "voxfit/ops/buffers.h"
#include "voxfit/ops/kernels/cached_attention.h"
#include "voxfit/ops/kernels/positions.h"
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

AttentionResult attend(const Pass& pass, AttentionInputs inputs) {
  require(inputs.queries.size(0) == inputs.query_packing.rows() &&
              inputs.memory.size(0) == inputs.memory_packing.rows() &&
              inputs.memory.size(1) == (inputs.is_self() ? 3 : 2) * inputs.width &&
              inputs.width % inputs.heads == 0,
          "attention: ", inputs.queries.sizes(), " to ", inputs.memory.sizes(), " with ", inputs.heads,
          " heads");
  if (!pass.training) inputs.dropout = {};
  return pass.device == Device::kCpu ? cpu::attention(pass, inputs) : cuda::attention(pass, inputs);
}

}  // namespace

Tensor rotary_table(const Pass& pass, const Packing& packing, int64_t head_width) {
  constexpr int64_t kCostOfAnAngle = 50;
  Tensor table = pass.empty({packing.longest(), head_width});
  launch(pass.device, packing.longest(), head_width / 2,
         kernels::RotaryTable{pointer(table), width_of(table) / 2}, kCostOfAnAngle);
  return table;
}

Var attention(Pass& pass, const Var& projected, const Packing& packing, const AttentionOptions& options) {
  rotate(pass, projected.value, packing, options.heads, options.rotary, 1);
  const AttentionResult result =
      attend(pass, {projected.value, projected.value, packing, packing, projected.width() / 3, options.heads,
                    options.dropout, options.causal});
  return pass.output(
      result.out, Uses(projected),
      [=, &pass, backward = result.backward, source = projected.gradient](const Tensor& gradient) {
        const Tensor projected_gradient = backward(gradient).queries;
        rotate(pass, projected_gradient, packing, options.heads, options.rotary, -1);
        source->add(projected_gradient);
      });
}

Var cross_attention(Pass& pass, const Var& queries, const Packing& packing, const Var& memory,
                    const Packing& memory_packing, int heads, Dropout dropout) {
  const AttentionResult result =
      attend(pass, {queries.value, memory.value, packing, memory_packing, queries.width(), heads, dropout});
  return pass.output(result.out, Uses(queries, memory),
                     [backward = result.backward, asking = queries.gradient,
                      asked = memory.gradient](const Tensor& gradient) {
                       const AttentionGradients gradients = backward(gradient);
                       if (asking) asking->add(gradients.queries);
                       if (asked) asked->add(gradients.memory);
                     });
}

Tensor attend_to_cache(const Pass& pass, const Tensor& projected, const Tensor& cache, const Tensor& lengths,
                       int heads) {
  const int64_t capacity = cache.size(1);
  const int head_width = width_of(cache) / 2 / heads;
  const Tensor weights = pass.empty({cache.size(0) * heads, capacity});
  const Tensor out = pass.empty({cache.size(0), cache.size(2) / 2});
  with_type(cache.scalar_type(), [&]<class T>(T) {
    launch(pass.device, weights.size(0), head_width,
           kernels::AttendToCache<T>{pointer<T>(projected), pointer<T>(cache), pointer<int32_t>(lengths),
                                     pointer(weights), pointer(out), capacity, heads, head_width},
           capacity);
  });
  return as_type(pass.device, out, cache.scalar_type());
}

}  // namespace voxfit
