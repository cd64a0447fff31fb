#include "voxfit/train/optimizer.h"

#include <cmath>

#include "voxfit/ops/buffers.h"
#include "voxfit/train/safetensors.h"

namespace voxfit {

namespace {

// The share of a step in a running statistic, as in PyTorch's BatchNorm.
constexpr float kStatisticsMomentum = 0.1F;

Tensor part_of(const Tensor& flat, kernels::Span span) {
  return flat.narrow(0, span.begin, span.end - span.begin);
}

}  // namespace

Optimizer::Optimizer(Settings& settings, Team& team)
    : team_(team),
      name_(settings.choice("optimizer.name", {"adamw", "adam", "sgd"})),
      beta1_(settings.number("optimizer.beta1", 0.9, 0, 0.99999)),
      beta2_(settings.number("optimizer.beta2", 0.98, 0, 0.99999)),
      epsilon_(settings.number("optimizer.epsilon", 1e-8, 1e-30, 1)),
      weight_decay_(settings.number("optimizer.weight_decay", 0.01, 0)),
      clip_(settings.number("optimizer.clip", 5, 0)) {}

// Shards are whole flat rows, and the first is the largest.
kernels::Span Optimizer::shard_of(int worker) const {
  const int64_t rows = parameters_->trained_size() / kernels::kFlatRow;
  const auto start = [&](int64_t shard) { return ceil_div(rows * shard, shards_) * kernels::kFlatRow; };
  return {start(worker % shards_), start(worker % shards_ + 1)};
}

void Optimizer::allocate(Parameters& parameters, Device device, bool moments_on_host, int shards) {
  shards_ = shards;
  device_ = device;
  parameters_ = &parameters;
  const auto [first, end] = shard_of(team_.rank());
  const int64_t size = end - first;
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
  buffers_ = {parameters.weights().narrow(0, first, size),
              parameters.operands().narrow(0, first, size),
              parameters.gradients().narrow(0, first, size),
              moments(),
              name_ == "sgd" ? Tensor() : moments(),
              upload(std::vector(row_decays.begin() + first / kernels::kFlatRow,
                                 row_decays.begin() + end / kernels::kFlatRow),
                     device)};
  norm_partials_ = voxfit::allocate({norm_partials(size)}, at::kFloat, device);
  statistics_ = parameters.weights().narrow(0, parameters.trained_size(), parameters.statistics_size());
  statistic_sums_ = parameters.gradients().narrow(0, parameters.trained_size(), parameters.statistics_size());
}

double Optimizer::gradient_norm(double loss_scale) const {
  // Unsharded, the leader's figure counts: machines of different kinds may round it differently.
  const double own =
      is_sharded() || team_.leads()
          ? flat_norm(device_, buffers_.gradients, static_cast<float>(1 / loss_scale), norm_partials_)
          : 0;
  return team_.size() == 1 ? own : std::sqrt(team_.sum(own * own));
}

void Optimizer::update(const Update& step) const {
  update_shard(step);
  if (!is_sharded()) return;
  discard_gradient();
  for (int worker = 0; worker < shards_; ++worker)
    team_.broadcast(part_of(parameters_->weights(), shard_of(worker)), worker);
  parameters_->round_operands();
}

void Optimizer::update_shard(const Update& step) const {
  const auto narrow = [](double value) { return static_cast<float>(value); };
  const float scale =
      narrow((clip_ > 0 && step.gradient_norm > clip_ ? clip_ / step.gradient_norm : 1) / step.loss_scale);
  const float fullness =
      std::min(1.0F, static_cast<float>(step.examples) / static_cast<float>(step.usual_examples));
  if (statistics_.numel() > 0)
    move_towards_mean(device_, statistics_, statistic_sums_, step.examples, fullness * kStatisticsMomentum);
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

std::vector<std::pair<Tensor, std::string>> Optimizer::moments() const {
  if (name_ == "sgd") return {{buffers_.first_moments, ".momentum_buffer"}};
  return {{buffers_.first_moments, ".exp_avg"}, {buffers_.second_moments, ".exp_avg_sq"}};
}

void Optimizer::write_moments(const Path& file) const {
  const Tensor room = parameters_->gradients().narrow(0, 0, parameters_->trained_size());
  std::vector<TensorGroup> groups;
  for (const auto& moment : moments()) {
    const auto gather = [this, &room, own = moment.first] {
      if (!is_sharded()) return;
      copy_bytes(buffers_.gradients.data_ptr(), own.data_ptr(), static_cast<int64_t>(own.nbytes()), device_);
      for (int worker = 0; worker < shards_; ++worker)
        team_.broadcast(part_of(room, shard_of(worker)), worker);
    };
    groups.push_back({parameters_->stored(is_sharded() ? room : moment.first, moment.second), gather});
    if (!team_.leads()) gather();
  }
  if (team_.leads()) write_safetensors(file, groups);
  if (is_sharded()) discard_gradient();
}

void Optimizer::read_moments(const Path& file, bool may_lack_rows) const {
  const Tensor room = parameters_->gradients().narrow(0, 0, parameters_->trained_size());
  for (const auto& [own, suffix] : moments()) {
    const std::vector<NamedTensor> tensors = parameters_->stored(room, suffix);
    if (may_lack_rows) {
      read_first_weights(file, tensors);
    } else {
      read_safetensors(file, tensors);
    }
    copy_bytes(own.data_ptr(), buffers_.gradients.data_ptr(), static_cast<int64_t>(own.nbytes()), device_);
    discard_gradient();
  }
}

}  // namespace voxfit
