#include "voxfit/ops/elementwise.h"

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/kernels/basic.h"
#include "voxfit/ops/kernels/convolution.h"
#include "voxfit/ops/kernels/positions.h"
#include "voxfit/ops/launch.h"

namespace voxfit {

Var convert(Pass& pass, const Var& x, Type type) {
  if (x.value.scalar_type() == type) return x;
  return pass.output(as_type(pass.device, x.value, type), Uses(x),
                     [source = x.gradient](Tensor gradient) { source->add(std::move(gradient)); });
}

Var drop(Pass& pass, const Var& x, const Packing& packing, Dropout dropout, Type type) {
  if (pass.mask(packing, dropout).threshold == 0) return convert(pass, x, type);
  const Tensor out = pass.empty(x.value.sizes(), type);
  transfer(pass.device, x.value, out, {.mask = pass.mask(packing, dropout)});
  return pass.output(out, Uses(x), [=, &pass, source = x.gradient](Tensor gradient) {
    transfer(pass.device, gradient, gradient, {.mask = pass.mask(packing, dropout)});
    source->add(std::move(gradient));
  });
}

Var add_weighted(Pass& pass, const Var& a, const Var& b, float weight) {
  const Tensor out = pass.empty(a.value.sizes(), a.type());
  transfer(pass.device, a.value, out);
  transfer(pass.device, b.value, out, {.accumulate = true, .scale = weight});
  return pass.output(out, Uses(a, b),
                     [&pass, weight, first = a.gradient, second = b.gradient](Tensor gradient) {
                       if (second) {
                         const auto [tensor, accumulate] = second->target();
                         transfer(pass.device, gradient, tensor, {.accumulate = accumulate, .scale = weight});
                       }
                       if (first) first->add(std::move(gradient));
                     });
}

Var glu(Pass& pass, const Var& x) {
  const int width = width_of(x.value) / 2;
  const Type type = x.value.scalar_type();
  const Tensor out = pass.empty({x.rows(), width}, type);
  with_type(type, [&]<class T>(T) {
    launch(pass.device, x.rows(), width, kernels::Glu<T>{pointer<T>(x.value), pointer<T>(out), width});
  });
  return pass.output(out, Uses(x), [=, &pass](const Tensor& gradient) {
    const Tensor in_gradient = pass.empty(x.value.sizes(), type);
    with_type(type, [&]<class T>(T) {
      launch(
          pass.device, x.rows(), width,
          kernels::GluBackward<T>{pointer<T>(x.value), pointer<T>(gradient), pointer<T>(in_gradient), width});
    });
    x.gradient->add(in_gradient);
  });
}

Var apply_tanh(Pass& pass, const Var& x) {
  const Tensor out = pass.empty(x.value.sizes(), x.type());
  const auto run = [&pass, out](const Tensor& in, const Tensor& gradient) {
    with_type(out.scalar_type(), [&]<class T>(T) {
      launch(pass.device, out.size(0), width_of(out),
             kernels::Tanh<T>{pointer<T>(in), pointer<T>(out), pointer<T>(gradient), width_of(out)});
    });
  };
  run(x.value, {});
  return pass.output(out, Uses(x), [run, source = x.gradient](Tensor gradient) {
    run({}, gradient);
    source->add(std::move(gradient));
  });
}

Var with_sinusoids(const Pass& pass, const Tensor& inputs, const Packing& packing, float scale) {
  constexpr int64_t kCostOfAnAngle = 20;
  const Tensor table = pass.empty({packing.longest(), inputs.size(1)});
  launch(pass.device, packing.longest(), width_of(table) / 2,
         kernels::SinusoidTable{pointer(table), width_of(table) / 2}, kCostOfAnAngle);
  const Tensor out = pass.empty(inputs.sizes());
  transfer(pass.device, table, out, {.from_rows = upload(packing.positions(), pass.device)});
  transfer(pass.device, inputs, out, {.accumulate = true, .scale = scale});
  return {out, nullptr};
}

}  // namespace voxfit
