#include "voxfit/ops/pooling.h"

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/kernels/pooling.h"
#include "voxfit/ops/launch.h"
#include "voxfit/ops/linear.h"

namespace voxfit {

namespace {

template <class Kernel>
void launch_over_time(const Pass& pass, const Packing& packing, int64_t width, const Kernel& kernel) {
  launch(pass.device, packing.sequences() * ceil_div(width, kernels::kFlatRow),
         lesser<int64_t>(width, kernels::kFlatRow), kernel, packing.longest());
}

Tensor sums_of(const Pass& pass, const Tensor& x, const Tensor& factors, const Packing& packing, bool mean) {
  require(x.size(0) == packing.rows(), "cannot pool ", x.size(0), " rows as ", packing.rows());
  Tensor sums = pass.empty({packing.sequences(), x.size(1)});
  with_type(x.scalar_type(), [&]<class T>(T) {
    launch_over_time(pass, packing, x.size(1),
                     kernels::SequenceSums<T>{pointer<T>(x), pointer<T>(factors), packing.offsets(),
                                              pointer(sums), width_of(x), mean});
  });
  return sums;
}

void add_to_sequences(const Pass& pass, const Tensor& x, const Tensor& values, const Packing& packing,
                      bool mean) {
  with_type(x.scalar_type(), [&]<class T>(T) {
    launch(pass.device, packing.rows(), width_of(x),
           kernels::AddToSequences<T>{pointer<T>(x), pointer(values), packing.places(), width_of(x), mean});
  });
}

void gate(const Pass& pass, const Tensor& x, const Tensor& residual, const Tensor& gates,
          const Packing& packing, const Tensor& out) {
  with_type(x.scalar_type(), [&]<class T>(T) {
    launch(pass.device, packing.rows(), width_of(x),
           kernels::Gate<T>{pointer<T>(x), pointer<T>(residual), pointer(gates), packing.places(),
                            pointer<T>(out), width_of(x)});
  });
}

}  // namespace

Tensor sequence_sums(const Pass& pass, const Tensor& x, const Packing& packing) {
  return sums_of(pass, x, {}, packing, false);
}

Var sequence_means(Pass& pass, const Var& x, const Packing& packing) {
  return pass.output(sums_of(pass, x.value, {}, packing, true), Uses(x),
                     [&pass, packing, source = x.gradient](const Tensor& gradient) {
                       add_to_sequences(pass, source->sum(), gradient, packing, true);
                     });
}

Var add_gated(Pass& pass, const Var& residual, const Var& x, const Packing& packing, const Var& logits) {
  require(
      residual.value.sizes() == x.value.sizes() && residual.type() == x.type() && logits.type() == at::kFloat,
      "add_gated: the inputs do not suit each other");
  const int width = width_of(x.value);
  const Tensor gates = pass.empty(logits.value.sizes());
  launch(pass.device, logits.rows(), width,
         kernels::Sigmoid{pointer(logits.value), pointer(gates), nullptr, width});
  const Tensor out = pass.empty(x.value.sizes(), x.type());
  gate(pass, x.value, residual.value, gates, packing, out);
  return pass.output(out, Uses(residual, x, logits),
                     [&pass, x, packing, gates, width, stream = residual.gradient,
                      opening = logits.gradient](Tensor gradient) {
                       if (opening) {
                         const Tensor sums = sums_of(pass, x.value, gradient, packing, false);
                         launch(pass.device, sums.size(0), width,
                                kernels::Sigmoid{nullptr, pointer(gates), pointer(sums), width});
                         opening->add(sums);
                       }
                       if (x.gradient) {
                         const auto [tensor, accumulate] = x.gradient->target();
                         gate(pass, gradient, accumulate ? tensor : Tensor(), gates, packing, tensor);
                       }
                       if (stream) stream->add(std::move(gradient));
                     });
}

Var pool_statistics(Pass& pass, const Var& x, const Packing& packing, const Var& logits) {
  const int width = width_of(x.value);
  const Tensor kept = pass.empty({packing.sequences(), kernels::Pooled::kParts, width});
  const Tensor out = pass.empty({packing.sequences(), 2 * x.width()});
  with_type(x.type(), [&]<class T>(T) {
    launch_over_time(pass, packing, width,
                     kernels::PoolStatistics<T>{pointer<T>(x.value), pointer<T>(logits.value),
                                                packing.offsets(), pointer(kept), pointer(out), width});
  });
  return pass.output(out, Uses(x, logits), [=, &pass](const Tensor& gradient) {
    const Tensor x_gradient = x.gradient ? x.gradient->sum() : pass.zeros(x.value.sizes(), x.type());
    const Tensor logit_gradient = logits.value.defined() ? pass.empty(x.value.sizes(), x.type()) : Tensor();
    with_type(x.type(), [&]<class T>(T) {
      launch(pass.device, x.rows(), width,
             kernels::PoolStatisticsBackward<T>{
                 pointer<T>(x.value), pointer<T>(logits.value), packing.places(), pointer(kept), pointer(out),
                 pointer(gradient), pointer<T>(x_gradient), pointer<T>(logit_gradient), width});
    });
    if (logits.gradient) logits.gradient->add(logit_gradient);
  });
}

Var rectified_with_context(Pass& pass, const Var& x, const Packing& packing, const Var& context,
                           Affine layer) {
  const auto own = [width = x.width()](const Matrix& all) { return all.column_range(0, width); };
  const auto shared = [width = x.width()](const Matrix& all) {
    return all.column_range(width, all.columns - width);
  };
  const Tensor out = pass.empty({x.rows(), layer.weight->shape[0]}, pass.operand_type);
  const Tensor offsets = pass.empty({packing.sequences(), out.size(1)});
  gemm(pass.device, x.value, own(layer.weight->operand).transposed(), out);
  gemm(pass.device, context.value, shared(layer.weight->operand).transposed(), offsets);
  add_to_sequences(pass, out, offsets, packing, false);
  add_bias(pass, out, *layer.bias, Activation::kRelu);
  return pass.output(out, Uses(x, context, layer), [=, &pass](const Tensor& gradient) {
    undo_bias(pass, gradient, out, *layer.bias, Activation::kRelu);
    const auto backward = [&](const Var& input, const Matrix& incoming, const auto& columns) {
      if (learns(layer.weight))
        gemm(pass.device, incoming.transposed(), input.value, columns(layer.weight->gradient), true);
      if (!input.gradient) return;
      const auto [tensor, accumulate] = input.gradient->target();
      gemm(pass.device, incoming, columns(layer.weight->operand), tensor, accumulate);
    };
    backward(x, gradient, own);
    backward(context, as_type(pass.device, sequence_sums(pass, gradient, packing), pass.operand_type),
             shared);
  });
}

}  // namespace voxfit
