#include "voxfit/ops/linear.h"

#include <optional>

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/kernels/linear.h"
#include "voxfit/ops/launch.h"

namespace voxfit {
namespace {

// What lies between a product and a layer's result.
struct Epilogue {
  const Parameter* bias;
  Activation activation = Activation::kNone;
  kernels::DropoutMask mask;
  float scale = 1;

  void forward(const Pass& pass, const Matrix& product, const Matrix& out) const {
    with_type(out.type, [&]<class T>(T) {
      launch(pass.device, out.rows, out.columns,
             kernels::BiasActivation<T>{product.as<T>(), out.as<T>(), pointer(bias->value),
                                        static_cast<int>(out.columns), activation, mask});
    });
  }

  void backward(const Pass& pass, const Matrix& gradient, const Matrix& kept,
                const Matrix& product_gradient) const {
    const Tensor partials = pass.empty({ceil_div(gradient.rows, kernels::kChunkRows), gradient.columns});
    with_types(gradient.type, product_gradient.type, [&]<class Out, class T>(Out, T) {
      launch(pass.device, partials.size(0), gradient.columns,
             kernels::ProductGradient<Out, T>{gradient.as<Out>(), kept.as<Out>(), product_gradient.as<T>(),
                                              pointer(partials), gradient.rows, width_of(partials), scale,
                                              activation, mask},
             kernels::kChunkRows);
    });
    add_chunks(pass.device, partials, bias->gradient);
  }
};

Tensor product(const Pass& pass, const Var& x, const Parameter& weight, Type type) {
  Tensor out = pass.empty({x.rows(), weight.shape[0]}, type);
  gemm(pass.device, x.value, Matrix(weight.operand).transposed(), out);
  return out;
}

}  // namespace

void add_bias(const Pass& pass, const Matrix& product, const Parameter& bias, Activation activation) {
  Epilogue{.bias = &bias, .activation = activation}.forward(pass, product, product);
}

void undo_bias(const Pass& pass, const Matrix& gradient, const Matrix& out, const Parameter& bias,
               Activation activation) {
  Epilogue{.bias = &bias, .activation = activation}.backward(pass, gradient, out, gradient);
}

void add_weight_gradient(const Pass& pass, const Parameter& weight, const Matrix& gradient, const Matrix& x) {
  if (learns(&weight)) gemm(pass.device, gradient.transposed(), x, weight.gradient, true);
}

void product_backward(const Pass& pass, const Var& x, const Parameter& weight, const Matrix& gradient) {
  add_weight_gradient(pass, weight, gradient, x.value);
  if (!x.gradient) return;
  const auto [tensor, accumulate] = x.gradient->target();
  gemm(pass.device, gradient, weight.operand, tensor, accumulate);
}

Var linear(Pass& pass, const Var& x, Affine layer, const LinearOptions& options) {
  const std::optional<Packing> packing = options.packing ? std::optional(*options.packing) : std::nullopt;
  const Epilogue epilogue{layer.bias, options.activation,
                          packing ? pass.mask(*packing, options.dropout) : kernels::DropoutMask{}};
  const Tensor sums = product(pass, x, *layer.weight, options.in_fp32 ? at::kFloat : pass.operand_type);
  if (layer.bias == nullptr) {
    return pass.output(sums, Uses(x, layer), [&pass, x, layer](const Tensor& gradient) {
      product_backward(pass, x, *layer.weight, as_type(pass.device, gradient, pass.operand_type));
    });
  }
  const bool keeps_sums =
      (options.activation == Activation::kSwish || options.activation == Activation::kGelu) &&
      pass.recording() && Uses(x, layer).learns;
  const Tensor out = keeps_sums ? pass.empty(sums.sizes(), sums.scalar_type()) : sums;
  epilogue.forward(pass, sums, out);

  // The mask points into the packing.
  Tensor kept = options.activation == Activation::kNone ? Tensor() : sums;
  return pass.output(out, Uses(x, layer),
                     [&pass, x, layer, epilogue, packing, kept](Tensor gradient) mutable {
                       const Tensor product_gradient = gradient.scalar_type() == pass.operand_type
                                                           ? gradient
                                                           : pass.empty(gradient.sizes(), pass.operand_type);
                       epilogue.backward(pass, gradient, kept.defined() ? kept : gradient, product_gradient);
                       kept.reset();
                       gradient.reset();
                       product_backward(pass, x, *layer.weight, product_gradient);
                     });
}

Var add_linear(Pass& pass, const Var& residual, const Var& x, Affine layer, const Packing& packing,
               Dropout dropout, float scale) {
  const Epilogue epilogue{layer.bias, Activation::kNone, pass.mask(packing, dropout), scale};
  const Tensor out = product(pass, x, *layer.weight, at::kFloat);
  require(residual.value.sizes() == out.sizes() && residual.value.scalar_type() == at::kFloat,
          "the residual does not suit ", layer.weight->name);
  launch(pass.device, x.rows(), width_of(out),
         kernels::BiasResidual{pointer(out), pointer(residual.value), pointer(layer.bias->value),
                               width_of(out), scale, epilogue.mask});
  return pass.output(out, Uses(residual, x, layer),
                     [&pass, x, layer, epilogue, packing, stream = residual.gradient](Tensor gradient) {
                       const Tensor product_gradient = pass.empty(gradient.sizes(), pass.operand_type);
                       epilogue.backward(pass, gradient, gradient, product_gradient);
                       if (stream) stream->add(std::move(gradient));
                       product_backward(pass, x, *layer.weight, product_gradient);
                     });
}

}  // namespace voxfit
