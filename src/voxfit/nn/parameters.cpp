#include "voxfit/nn/parameters.h"

#include <cmath>

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/kernels/basic.h"

namespace voxfit {
namespace {

int64_t values_in(const Parameter& parameter) { return c10::multiply_integers(parameter.shape); }
int64_t room_for(const Parameter& parameter) { return round_up(values_in(parameter), kernels::kFlatRow); }

}  // namespace

const Parameter* Parameters::add(std::string name, std::vector<int64_t> shape, Initial initial) {
  return &parameters_.emplace_back(
      Parameter{.name = std::move(name), .shape = std::move(shape), .initial = initial});
}

Affine Parameters::affine(const std::string& name, std::vector<int64_t> weight_shape, int64_t outputs,
                          int64_t inputs) {
  const Initial initial{.spread = 1 / std::sqrt(static_cast<float>(inputs))};
  return {add(name + ".weight", std::move(weight_shape), initial), add(name + ".bias", {outputs}, initial)};
}

Affine Parameters::rectified(const std::string& name, int64_t in, int64_t out) {
  return {add(name + ".weight", {out, in}, {.spread = std::sqrt(6 / static_cast<float>(in))}),
          add(name + ".bias", {out}, {})};
}

Affine Parameters::classifier_with_blank(const std::string& name, int64_t in, int64_t classes) {
  constexpr float kBlanksPerLabel = 7;
  const Affine layer = linear(name, in, classes);
  parameters_.back().initial.first_offset = std::log(kBlanksPerLabel * static_cast<float>(classes));
  return layer;
}

Affine Parameters::norm(const std::string& name, int64_t width) {
  return {add(name + ".weight", {width}, {.centre = 1}), add(name + ".bias", {width}, {})};
}

const Parameter* Parameters::embedding(const std::string& name, int64_t entries, int64_t width) {
  return add(name + ".weight", {entries, width}, {.spread = std::sqrt(3.0F)});  // a variance of 1
}

LstmLayer Parameters::lstm(const std::string& name, int64_t in, int64_t width, int64_t directions) {
  const int64_t sums = directions * 4 * width;
  return {affine(name + ".input", {sums, in}, sums, width),
          affine(name + ".hidden", {sums, width}, sums, width)};
}

int64_t Parameters::count() const {
  int64_t total = 0;
  for (const Parameter& parameter : parameters_) total += values_in(parameter);
  return total;
}

int64_t Parameters::flat_size() const {
  int64_t total = 0;
  for (const Parameter& parameter : parameters_) total += room_for(parameter);
  return total;
}

std::vector<Tensor> Parameters::views_of(const Tensor& flat) const {
  std::vector<Tensor> views;
  int64_t offset = 0;
  for (const Parameter& parameter : parameters_) {
    views.push_back(flat.defined() ? flat.narrow(0, offset, values_in(parameter)).view(parameter.shape)
                                   : Tensor());
    offset += room_for(parameter);
  }
  return views;
}

void Parameters::allocate(Device device, Type operand_type, bool training) {
  const Pass buffers(device, operand_type, false);
  device_ = device;
  weights_ = buffers.zeros({flat_size()});
  operands_ = operand_type == at::kFloat ? weights_ : buffers.zeros({flat_size()}, operand_type);
  gradients_ = training ? buffers.zeros({flat_size()}) : Tensor();
  const auto assign = [&](Tensor Parameter::* member, const Tensor& flat) {
    auto parameter = parameters_.begin();
    for (Tensor& view : views_of(flat)) (*parameter++).*member = std::move(view);
  };
  assign(&Parameter::value, weights_);
  assign(&Parameter::operand, operands_);
  assign(&Parameter::gradient, gradients_);
}

void Parameters::initialize(Key seed) {
  for (const Parameter& parameter : parameters_)
    fill_uniform(device_, parameter.value, parameter.initial, seed.named(parameter.name));
  round_operands();
}

void Parameters::round_operands() {
  if (operands_.is_same(weights_)) return;
  const int64_t rows = flat_size() / kernels::kFlatRow;
  transfer(device_, Matrix(weights_).shaped(rows, kernels::kFlatRow),
           Matrix(operands_).shaped(rows, kernels::kFlatRow));
}

}  // namespace voxfit
