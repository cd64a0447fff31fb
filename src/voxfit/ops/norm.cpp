#include "voxfit/ops/norm.h"

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/kernels/norm.h"
#include "voxfit/ops/launch.h"

namespace voxfit {

using kernels::RowMoments;

Var layer_norm(Pass& pass, const Var& x, Norm norm, Type type, kernels::Activation activation) {
  require(x.value.scalar_type() == at::kFloat && x.width() == norm.weight->shape[0],
          "the input does not suit ", norm.weight->name);
  const int width = width_of(x.value);
  const float* gain = pointer(norm.weight->value);
  const float* bias = pointer(norm.bias->value);
  const Tensor out = pass.empty(x.value.sizes(), type);
  const Tensor moments = allocate_array<RowMoments>(x.rows(), pass.device);
  with_type(type, [&]<class T>(T) {
    launch(pass.device, x.rows(), width,
           kernels::LayerNorm<T>{pointer(x.value), gain, bias, pointer<T>(out), pointer<RowMoments>(moments),
                                 width, norm.epsilon, activation});
  });

  return pass.output(out, Uses(x, norm), [=, &pass](const Tensor& gradient) {
    const Gradient::Target target =
        x.gradient ? x.gradient->target() : Gradient::Target{pass.empty(x.value.sizes()), false};
    const int64_t chunks = ceil_div(x.rows(), kernels::kChunkRows);
    const Tensor gain_partials = pass.empty({chunks, width});
    const Tensor bias_partials = pass.empty({chunks, width});
    with_type(type, [&]<class T>(T) {
      launch(pass.device, x.rows(), width,
             kernels::LayerNormBackward<T>{pointer(x.value), gain, bias, pointer<RowMoments>(moments),
                                           pointer<T>(gradient), pointer(target.tensor), width, activation,
                                           target.accumulate});
      launch(pass.device, chunks, width,
             kernels::LayerNormParameterGradient<T>{pointer(x.value), pointer<RowMoments>(moments),
                                                    pointer<T>(gradient), pointer(gain_partials),
                                                    pointer(bias_partials), x.rows(), width},
             kernels::kChunkRows);
    });
    add_chunks(pass.device, gain_partials, norm.weight->gradient);
    add_chunks(pass.device, bias_partials, norm.bias->gradient);
  });
}

}  // namespace voxfit
