#include "voxfit/ops/time_convolution.h"

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/launch.h"
#include "voxfit/ops/linear.h"

namespace voxfit {

namespace {

struct Depthwise {
  const Pass& pass;
  Packing packing;
  const Parameter& weight;
  int past;
  bool plus_input;

  int taps() const { return static_cast<int>(weight.shape[0]); }
  int width() const { return static_cast<int>(weight.shape[1]); }
  Matrix last_columns(const Matrix& all) const { return all.column_range(all.columns - width(), width()); }

  Tensor convolve(const Matrix& in, const float* bias, int direction) const {
    require(in.rows == packing.rows() && in.columns >= width(), "the input does not suit ", weight.name);
    Tensor out = pass.empty({in.rows, width()});
    with_type(in.type, [&]<class T>(T) {
      launch(pass.device, in.rows, width(),
             kernels::DepthwiseConvolution<T>{last_columns(in).as<T>(), pointer(weight.value), bias,
                                              packing.places(), pointer(out), in.row_stride, width(), taps(),
                                              past, direction, plus_input},
             taps());
    });
    return out;
  }

  void backward(const Var& x, const Tensor& gradient) const {
    with_type(x.type(), [&]<class T>(T) {
      if (!learns(&weight)) return;
      using Kernel = kernels::DepthwiseWeightGradient<T>;
      const Tensor partials = pass.empty({ceil_div(x.rows(), Kernel::kRows), taps(), width()});
      launch(pass.device, partials.size(0) * taps(), width(),
             Kernel{last_columns(x.value).as<T>(), pointer(gradient), packing.places(), pointer(partials),
                    x.rows(), x.width(), width(), taps(), past},
             Kernel::kRows);
      add_chunks(pass.device, partials, weight.gradient);
    });
    if (!x.gradient) return;
    Tensor in_gradient = convolve(gradient, nullptr, -1);
    if (x.width() == width()) return x.gradient->add(std::move(in_gradient));
    transfer(pass.device, in_gradient, last_columns(x.gradient->sum()), {.accumulate = true});
  }
};

Tensor unfolded(const Pass& pass, const Var& x, const Packing& packing, Taps taps) {
  Tensor patches = pass.empty({x.rows(), taps.count * x.width()}, x.type());
  with_type(x.type(), [&]<class T>(T) {
    launch(pass.device, x.rows(), x.width(),
           kernels::UnfoldTaps<T>{pointer<T>(x.value), pointer<T>(patches), packing.places(),
                                  width_of(x.value), taps},
           taps.count);
  });
  return patches;
}

}  // namespace

Var depthwise_convolution(Pass& pass, const Var& x, const Packing& packing, Affine layer, int past) {
  const Depthwise op{pass, packing, *layer.weight, past, false};
  return pass.output(op.convolve(x.value, pointer(layer.bias->value), 1), Uses(x, layer),
                     [op, x, layer](const Tensor& gradient) {
                       add_column_sums(op.pass.device, gradient, layer.bias->gradient);
                       op.backward(x, gradient);
                     });
}

Var add_memory(Pass& pass, const Var& residual, const Var& x, const Packing& packing,
               const MemoryBlock& block) {
  const Depthwise op{pass, packing, *block.weight, block.past, true};
  const auto drop_twice = [op, block](const Tensor& values, const Tensor& added, const Tensor& out) {
    launch(op.pass.device, out.size(0), op.width(),
           kernels::DropTwice{pointer(values), pointer(added), pointer(out), op.width(),
                              op.pass.mask(op.packing, block.inside), op.pass.mask(op.packing, block.after)});
  };
  const Tensor out = op.convolve(x.value, nullptr, 1);
  drop_twice(out, residual.value, out);
  return pass.output(out, Uses(residual, x, block.weight),
                     [op, x, drop_twice, stream = residual.gradient](Tensor gradient) {
                       const Tensor dropped = op.pass.empty(gradient.sizes());
                       drop_twice(gradient, {}, dropped);
                       if (stream) stream->add(std::move(gradient));
                       op.backward(x, dropped);
                     });
}

Var rectified_convolution(Pass& pass, const Var& x, const Packing& packing, Affine layer, Taps taps) {
  if (taps.count == 1) return linear(pass, x, layer, {.activation = Activation::kRelu});
  require(x.rows() == packing.rows(), "the input does not suit ", layer.weight->name);
  const Tensor out = pass.empty({x.rows(), layer.weight->shape[0]}, pass.operand_type);
  gemm(pass.device, unfolded(pass, x, packing, taps), Matrix(layer.weight->operand).transposed(), out);
  add_bias(pass, out, *layer.bias, Activation::kRelu);
  return pass.output(out, Uses(x, layer), [=, &pass](const Tensor& gradient) {
    undo_bias(pass, gradient, out, *layer.bias, Activation::kRelu);
    const Tensor patches = unfolded(pass, x, packing, taps);
    add_weight_gradient(pass, *layer.weight, gradient, patches);
    if (!x.gradient) return;
    gemm(pass.device, gradient, layer.weight->operand, patches);
    const Tensor in_gradient = pass.empty(x.value.sizes());
    with_type(x.type(), [&]<class T>(T) {
      launch(pass.device, x.rows(), x.width(),
             kernels::FoldTaps<T>{pointer<T>(patches), pointer(in_gradient), packing.places(),
                                  width_of(x.value), taps},
             taps.count);
    });
    x.gradient->add(in_gradient);
  });
}

Var upsample(Pass& pass, const Var& x, Affine layer) {
  const int64_t sums = layer.weight->shape[0];
  const int64_t width = layer.bias->shape[0];
  const Tensor out = pass.empty({x.rows() * sums / width, width}, pass.operand_type);
  gemm(pass.device, x.value, Matrix(layer.weight->operand).transposed(), Matrix(out).shaped(x.rows(), sums));
  add_bias(pass, out, *layer.bias, Activation::kNone);
  return pass.output(out, Uses(x, layer), [&pass, x, layer, sums](const Tensor& gradient) {
    add_column_sums(pass.device, gradient, layer.bias->gradient);
    product_backward(pass, x, *layer.weight, Matrix(gradient).shaped(x.rows(), sums));
  });
}

}  // namespace voxfit
