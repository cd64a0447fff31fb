#include "voxfit/train/optimizer.h"

#include <cmath>

#include "voxfit/ops/buffers.h"

namespace voxfit {

Optimizer::Optimizer(Settings& settings)
    : decoupled_(settings.choice("optimizer.name", {"adamw", "adam"}) == "adamw"),
      beta1_(settings.number("optimizer.beta1", 0.9, 0, 0.99999)),
      beta2_(settings.number("optimizer.beta2", 0.98, 0, 0.99999)),
      epsilon_(settings.number("optimizer.epsilon", 1e-8, 1e-30, 1)),
      weight_decay_(settings.number("optimizer.weight_decay", 0.01, 0)),
      clip_(settings.number("optimizer.clip", 5, 0)) {}

void Optimizer::allocate(const Parameters& parameters, Device device, bool moments_on_host) {
  device_ = device;
  const auto moments = [&] {
    Tensor tensor =
        (moments_on_host ? allocate_shared : voxfit::allocate)({parameters.flat_size()}, at::kFloat, device);
    fill_zero(moments_on_host ? Device::kCpu : device, tensor);
    return tensor;
  };
  // AdamW spares biases and norms, as is usual. Adam's penalty applies to all, as in torch.optim.Adam.
  std::vector<uint8_t> row_decays;
  for (const Parameter& parameter : parameters.all()) {
    row_decays.insert(row_decays.end(), ceil_div(parameter.value.numel(), kernels::kFlatRow),
                      !decoupled_ || parameter.shape.size() > 1 ? 1 : 0);
  }
  buffers_ = {parameters.weights(),      parameters.operands(), parameters.gradients(), moments(), moments(),
              upload(row_decays, device)};
  norm_partials_ = voxfit::allocate({norm_partials(parameters.flat_size())}, at::kFloat, device);
}

double Optimizer::gradient_norm(double loss_scale) const {
  return flat_norm(device_, buffers_.gradients, static_cast<float>(1 / loss_scale), norm_partials_);
}

void Optimizer::update(double rate, double gradient_norm, double loss_scale, int64_t update) const {
  const double clipped = clip_ > 0 && gradient_norm > clip_ ? clip_ / gradient_norm : 1;
  const auto count = static_cast<double>(update);
  const auto narrow = [](double value) { return static_cast<float>(value); };
  adam_update(device_, buffers_,
              {.gradient_scale = narrow(clipped / loss_scale),
               .beta1 = narrow(beta1_),
               .beta2 = narrow(beta2_),
               .epsilon = narrow(epsilon_),
               .step_size = narrow(rate / (1 - std::pow(beta1_, count))),
               .second_correction = narrow(1 / std::sqrt(1 - std::pow(beta2_, count))),
               .penalty = narrow(decoupled_ ? 0 : weight_decay_),
               .shrink = narrow(decoupled_ ? rate * weight_decay_ : 0)});
}

void Optimizer::discard_gradient() const { fill_zero(device_, buffers_.gradients); }

}  // namespace voxfit
