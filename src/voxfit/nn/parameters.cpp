#include "voxfit/nn/parameters.h"

#include <cmath>
#include <set>

#include "voxfit/base/text.h"
#include "voxfit/ops/buffers.h"
#include "voxfit/ops/kernels/basic.h"

namespace voxfit {
namespace {

int64_t values_in(const Parameter& parameter) { return c10::multiply_integers(parameter.shape); }
int64_t room_for(const Parameter& parameter) { return round_up(values_in(parameter), kernels::kFlatRow); }

int region_of(const Parameter& parameter) {
  if (parameter.frozen) return 2;
  return parameter.is_statistic ? 1 : 0;
}

std::vector<std::string> stored_names(const Parameter& parameter) {
  return parameter.stored.names.empty() ? std::vector{parameter.name} : parameter.stored.names;
}

Tensor as_stored(const Tensor& part, const StoredAs& stored) {
  if (stored.axes.empty()) return stored.shape.empty() ? part : part.view(stored.shape);
  std::vector<int64_t> shape;
  std::vector<int64_t> places(stored.axes.size());
  for (const int64_t axis : stored.axes) {
    places[axis] = std::ssize(shape);
    shape.push_back(stored.shape[axis]);
  }
  return part.view(shape).permute(places);
}

}  // namespace

Parameter* Parameters::add(std::string name, std::vector<int64_t> shape, Initial initial, StoredAs stored) {
  return &parameters_.emplace_back(Parameter{std::move(name), std::move(shape), initial, std::move(stored)});
}

Parameter* Parameters::factor(std::string name, std::vector<int64_t> shape, Initial initial,
                              StoredAs stored) {
  Parameter* parameter = add(std::move(name), std::move(shape), initial, std::move(stored));
  parameter->is_factor = true;
  return parameter;
}

Affine Parameters::affine(const std::string& name, std::vector<int64_t> weight_shape, int64_t outputs,
                          int64_t inputs, StoredAs stored) {
  const Initial initial{.spread = 1 / std::sqrt(static_cast<float>(inputs))};
  return {factor(name + ".weight", std::move(weight_shape), initial, std::move(stored)),
          add(name + ".bias", {outputs}, initial)};
}

Affine Parameters::depthwise(const std::string& name, int64_t taps, int64_t width) {
  const Affine layer = affine(name, {taps, width}, width, taps);
  parameters_.rbegin()[1].is_factor = false;
  return layer;
}

Affine Parameters::convolution(const std::string& name, int64_t in, int64_t out, int64_t taps) {
  return affine(name, {out, taps * in}, out, taps * in, {.shape = {out, in, taps}, .axes = {0, 2, 1}});
}

Affine Parameters::classifier(const std::string& name, int64_t in, int64_t classes) {
  const Affine layer = linear(name, in, classes);
  parameters_.back().fit = parameters_.rbegin()[1].fit = Fit::kMoreRows;
  return layer;
}

Affine Parameters::rectified(const std::string& name, int64_t in, int64_t out) {
  return {factor(name + ".weight", {out, in}, {.spread = std::sqrt(6 / static_cast<float>(in))}),
          add(name + ".bias", {out}, {})};
}

Affine Parameters::classifier_with_blank(const std::string& name, int64_t in, int64_t classes) {
  constexpr float kBlanksPerLabel = 7;
  const Affine layer = linear(name, in, classes);
  parameters_.back().initial.first_offset = std::log(kBlanksPerLabel * static_cast<float>(classes));
  return layer;
}

Norm Parameters::norm(const std::string& name, int64_t width, float epsilon) {
  return {{add(name + ".weight", {width}, {.centre = 1}), add(name + ".bias", {width}, {})}, epsilon};
}

BatchNorm Parameters::batch_norm(const std::string& name, int64_t width) {
  const Norm scaling = norm(name, width);
  Parameter* mean = add(name + ".running_mean", {width}, {});
  Parameter* variance = add(name + ".running_var", {width}, {.centre = 1});
  mean->is_statistic = variance->is_statistic = true;
  return {scaling, mean, variance};
}

Parameter* Parameters::embedding(const std::string& name, int64_t entries, int64_t width) {
  Parameter* table = add(name + ".weight", {entries, width}, {.spread = std::sqrt(3.0F)});  // a variance of 1
  table->fit = Fit::kMoreRows;
  return table;
}

LstmLayer Parameters::lstm(const std::string& name, int64_t in, int64_t width, int64_t directions) {
  const int64_t sums = directions * 4 * width;
  return {affine(name + ".input", {sums, in}, sums, width),
          affine(name + ".hidden", {sums, width}, sums, width)};
}

LstmLayer Parameters::torch_lstm(const std::string& name, int layer, int64_t in, int64_t width,
                                 int64_t directions) {
  const LstmLayer declared = lstm(concat(name, ".", layer), in, width, directions);
  auto parameter = parameters_.end() - 4;
  for (const char* kind : {"weight_ih", "bias_ih", "weight_hh", "bias_hh"}) {
    for (int64_t direction = 0; direction < directions; ++direction)
      parameter->stored.names.push_back(
          concat(name, ".", kind, "_l", layer, direction == 0 ? "" : "_reverse"));
    ++parameter;
  }
  return declared;
}

void Parameters::freeze(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    bool found = false;
    std::set<std::string> parts;
    for (Parameter& parameter : parameters_) {
      const std::string own = stored_names(parameter).front();
      parts.insert(own.substr(0, own.find('.')));
      if (own == name || own.starts_with(name + ".")) found = parameter.frozen = true;
    }
    if (found) continue;
    std::string listed;
    for (const std::string& part : parts) listed += (listed.empty() ? "" : ", ") + part;
    throw InputError("freeze names ", excerpt(name),
                     ", which is no part of this model. Its names start with: ", listed, ".");
  }
  if (trained_size() == 0) throw InputError("freeze leaves nothing to train. Name fewer parts.");
}

int64_t Parameters::count() const {
  int64_t total = 0;
  for (const Parameter& parameter : parameters_) total += parameter.is_statistic ? 0 : values_in(parameter);
  return total;
}

std::array<int64_t, 3> Parameters::sizes() const {
  std::array<int64_t, 3> totals{};
  for (const Parameter& parameter : parameters_) totals[region_of(parameter)] += room_for(parameter);
  return totals;
}

std::vector<Tensor> Parameters::views_of(const Tensor& flat) const {
  std::vector<Tensor> views;
  std::array<int64_t, 3> offsets{0, trained_size(), trained_size() + statistics_size()};
  for (const Parameter& parameter : parameters_) {
    int64_t& offset = offsets[region_of(parameter)];
    views.push_back(flat.defined() && offset < flat.numel()
                        ? flat.narrow(0, offset, values_in(parameter)).view(parameter.shape)
                        : Tensor());
    offset += room_for(parameter);
  }
  return views;
}

std::vector<NamedTensor> Parameters::stored(const Tensor& flat, const std::string& suffix) const {
  return named(views_of(flat), suffix);
}

std::vector<NamedTensor> Parameters::held() const {
  std::vector<Tensor> views;
  views.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_)
    views.push_back(parameter.value.defined() ? parameter.value : parameter.operand);
  return named(views, "");
}

std::vector<NamedTensor> Parameters::named(const std::vector<Tensor>& views,
                                           const std::string& suffix) const {
  std::vector<NamedTensor> tensors;
  for (size_t index = 0; index < views.size(); ++index) {
    const Parameter& parameter = parameters_[index];
    const std::vector<std::string> names = stored_names(parameter);
    const int64_t rows = parameter.shape[0] / std::ssize(names);
    for (int64_t part = 0; views[index].defined() && part < std::ssize(names); ++part)
      tensors.push_back({names[part] + suffix,
                         as_stored(views[index].narrow(0, part * rows, rows), parameter.stored),
                         parameter.fit});
  }
  return tensors;
}

void Parameters::assign(Tensor Parameter::* member, const Tensor& flat) {
  auto parameter = parameters_.begin();
  for (Tensor& view : views_of(flat)) (*parameter++).*member = std::move(view);
}

void Parameters::allocate(Device device, Type operand_type, bool training) {
  const Pass buffers(device, operand_type, false);
  const auto [trained, statistics, frozen] = sizes();
  device_ = device;
  weights_ = buffers.zeros({trained + statistics + frozen});
  operands_ = operand_type == at::kFloat ? weights_ : buffers.zeros(weights_.sizes(), operand_type);
  gradients_ = training ? buffers.zeros({trained + statistics}) : Tensor();
  assign(&Parameter::value, weights_);
  assign(&Parameter::operand, operands_);
  assign(&Parameter::gradient, gradients_);
}

void Parameters::allocate_for_use(Device device, Type operand_type) {
  if (operand_type == at::kFloat) return allocate(device, operand_type, false);
  const auto [trained, statistics, frozen] = sizes();
  device_ = device;
  operands_ = voxfit::allocate({trained + statistics + frozen}, operand_type, device);
  assign(&Parameter::operand, operands_);
  int64_t end = 0;
  for (const Parameter& parameter : parameters_) end += parameter.is_factor ? 0 : room_for(parameter);
  const Tensor values = voxfit::allocate({end}, at::kFloat, device);
  for (Parameter& parameter : parameters_) {
    if (parameter.is_factor) continue;
    end -= room_for(parameter);
    parameter.value = values.narrow(0, end, values_in(parameter)).view(parameter.shape);
  }
}

void Parameters::initialize(Key seed) {
  for (const Parameter& parameter : parameters_)
    fill_uniform(device_, parameter.value, parameter.initial, seed.named(parameter.name));
  round_operands();
}

void Parameters::round_operands() {
  if (operands_.is_same(weights_)) return;
  if (!weights_.defined()) {
    for (const Parameter& parameter : parameters_) {
      if (!parameter.is_factor) transfer(device_, parameter.value, parameter.operand);
    }
    return;
  }
  const int64_t rows = weights_.numel() / kernels::kFlatRow;
  transfer(device_, Matrix(weights_).shaped(rows, kernels::kFlatRow),
           Matrix(operands_).shaped(rows, kernels::kFlatRow));
}

}  // namespace voxfit
