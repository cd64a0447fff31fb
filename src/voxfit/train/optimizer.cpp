#include "voxfit/train/optimizer.h"

#include <cmath>

#include "voxfit/ops/buffers.h"

namespace voxfit {

namespace {

// The share of a step in a running statistic, as in PyTorch's BatchNorm.
constexpr float kStatisticsMomentum = 0.1F;

}  // namespace

Optimizer::Optimizer(Settings& settings)
    : name_(settings.choice("optimizer.name", {"adamw", "adam", "sgd"})),
      beta1_(settings.number("optimizer.beta1", 0.9, 0, 0.99999)),
      beta2_(settings.number("optimizer.beta2", 0.98, 0, 0.99999)),
      epsilon_(settings.number("optimizer.epsilon", 1e-8, 1e-30, 1)),
      weight_decay_(settings.number("optimizer.weight_decay", 0.01, 0)),
      clip_(settings.number("optimizer.clip", 5, 0)) {}

void Optimizer::allocate(const Parameters& parameters, Device device, bool moments_on_host) {
  device_ = device;
  parameters_ = &parameters;
  const int64_t size = parameters.trained_size();
  const auto moments = [&] {
    Tensor tensor = (moments_on_host ? allocate_shared : voxfit::allocate)({size}, at::kFloat, device);
    fill_zero(moments_on_host ? Device::kCpu : device, tensor);
    return tensor;
  };
  // AdamW spares biases and norms, as is usual. The others' penalty applies to all, as in torch.optim.
  std::vector<uint8_t> row_decays;
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.frozen || parameter.is_statistic) continue;
    row_decays.insert(row_decays.end(), ceil_div(parameter.value.numel(), kernels::kFlatRow),
                      name_ != "adamw" || parameter.shape.size() > 1 ? 1 : 0);
  }
  buffers_ = {parameters.weights().narrow(0, 0, size),   parameters.operands().narrow(0, 0, size),
              parameters.gradients().narrow(0, 0, size), moments(),
              name_ == "sgd" ? Tensor() : moments(),     upload(row_decays, device)};
  norm_partials_ = voxfit::allocate({norm_partials(size)}, at::kFloat, device);
  statistics_ = parameters.weights().narrow(0, size, parameters.statistics_size());
  statistic_sums_ = parameters.gradients().narrow(0, size, parameters.statistics_size());
}

double Optimizer::gradient_norm(double loss_scale) const {
  return flat_norm(device_, buffers_.gradients, static_cast<float>(1 / loss_scale), norm_partials_);
}

void Optimizer::update(const Update& step) const {
  const auto narrow = [](double value) { return static_cast<float>(value); };
  const float scale =
      narrow((clip_ > 0 && step.gradient_norm > clip_ ? clip_ / step.gradient_norm : 1) / step.loss_scale);
  if (statistics_.numel() > 0)
    move_towards_mean(device_, statistics_, statistic_sums_, step.examples, kStatisticsMomentum);
  if (name_ == "sgd")
    return momentum_update(device_, buffers_,
                           {scale, narrow(step.rate), narrow(beta1_), narrow(weight_decay_)});
  const auto count = static_cast<double>(step.number);
  const bool decoupled = name_ == "adamw";
  adam_update(device_, buffers_,
              {.gradient_scale = scale,
               .beta1 = narrow(beta1_),
               .beta2 = narrow(beta2_),
               .epsilon = narrow(epsilon_),
               .step_size = narrow(step.rate / (1 - std::pow(beta1_, count))),
               .second_correction = narrow(1 / std::sqrt(1 - std::pow(beta2_, count))),
               .penalty = narrow(decoupled ? 0 : weight_decay_),
               .shrink = narrow(decoupled ? step.rate * weight_decay_ : 0)});
}

void Optimizer::discard_gradient() const { fill_zero(device_, parameters_->gradients()); }

std::vector<NamedTensor> Optimizer::moments() const {
  std::vector<NamedTensor> all =
      parameters_->stored(buffers_.first_moments, name_ == "sgd" ? ".momentum_buffer" : ".exp_avg");
  std::ranges::move(parameters_->stored(buffers_.second_moments, ".exp_avg_sq"), std::back_inserter(all));
  return all;
}

}  // namespace voxfit
