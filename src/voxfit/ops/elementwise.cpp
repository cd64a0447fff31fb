#include "voxfit/ops/elementwise.h"

#include <algorithm>
#include <numeric>

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/kernels/basic.h"
#include "voxfit/ops/kernels/convolution.h"
#include "voxfit/ops/launch.h"

namespace voxfit {

Var convert(Pass& pass, const Var& x, Type type) {
  if (x.value.scalar_type() == type) return x;
  return pass.output(as_type(pass.device, x.value, type), [source = x.gradient](Tensor gradient) {
    if (source) source->add(std::move(gradient));
  });
}

Var drop(Pass& pass, const Var& x, const Packing& packing, Dropout dropout, Type type) {
  if (pass.mask(packing, dropout).threshold == 0) return convert(pass, x, type);
  const Tensor out = pass.empty(x.value.sizes(), type);
  transfer(pass.device, x.value, out, {.mask = pass.mask(packing, dropout)});
  return pass.output(out, [=, &pass, source = x.gradient](Tensor gradient) {
    transfer(pass.device, gradient, gradient, {.mask = pass.mask(packing, dropout)});
    if (source) source->add(std::move(gradient));
  });
}

Var add_weighted(Pass& pass, const Var& a, const Var& b, float weight) {
  const Tensor out = pass.empty(a.value.sizes());
  transfer(pass.device, a.value, out);
  transfer(pass.device, b.value, out, {.accumulate = true, .scale = weight});
  return pass.output(out, [&pass, weight, first = a.gradient, second = b.gradient](Tensor gradient) {
    transfer(pass.device, gradient, second->sum(), {.accumulate = true, .scale = weight});
    first->add(std::move(gradient));
  });
}

Var glu(Pass& pass, const Var& x) {
  const int width = width_of(x.value) / 2;
  const Type type = x.value.scalar_type();
  const Tensor out = pass.empty({x.rows(), width}, type);
  with_type(type, [&]<class T>(T) {
    launch(pass.device, x.rows(), width, kernels::Glu<T>{pointer<T>(x.value), pointer<T>(out), width});
  });
  return pass.output(out, [=, &pass](const Tensor& gradient) {
    const Tensor in_gradient = pass.empty(x.value.sizes(), type);
    with_type(type, [&]<class T>(T) {
      launch(
          pass.device, x.rows(), width,
          kernels::GluBackward<T>{pointer<T>(x.value), pointer<T>(gradient), pointer<T>(in_gradient), width});
    });
    x.gradient->add(in_gradient);
  });
}

Var embed(Pass& pass, const Parameter& table, const std::vector<int32_t>& ids) {
  require(std::ranges::all_of(ids, [&](int32_t id) { return id >= 0 && id < table.shape[0]; }),
          "an id is outside ", table.name);
  const auto rows = static_cast<int64_t>(ids.size());
  const int width = width_of(table.value);
  const Tensor device_ids = upload(ids, pass.device);
  const Tensor out = pass.empty({rows, width}, pass.operand_type);
  transfer(pass.device, table.value, out, {.from_rows = device_ids});
  return pass.output(out, [=, &pass, &table](const Tensor& gradient) {
    std::vector<int32_t> order(rows);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int32_t row) { return ids[row]; });
    const Tensor device_order = upload(order, pass.device);
    with_type(pass.operand_type, [&]<class T>(T) {
      launch(pass.device, rows, width,
             kernels::EmbeddingBackward<T>{pointer<T>(gradient), pointer<int32_t>(device_ids),
                                           pointer<int32_t>(device_order), pointer(table.gradient), rows,
                                           width});
    });
  });
}

}  // namespace voxfit
