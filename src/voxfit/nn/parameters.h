#pragma once

#include <deque>
#include <string>

#include "voxfit/ops/lstm.h"
#include "voxfit/ops/parameter.h"

namespace voxfit {

// A model's parameters. They are declared first, which takes no memory, and then laid out in flat buffers in
// that order, each from the start of a row of kernels::kFlatRow values.
class Parameters {
 public:
  const Parameter* add(std::string name, std::vector<int64_t> shape, Initial initial);

  // As PyTorch's layers start: uniform in +-1 / sqrt(inputs to an output).
  Affine affine(const std::string& name, std::vector<int64_t> weight_shape, int64_t outputs, int64_t inputs);
  Affine linear(const std::string& name, int64_t in, int64_t out) { return affine(name, {out, in}, out, in); }
  Affine depthwise(const std::string& name, int64_t taps, int64_t width) {
    return affine(name, {taps, width}, width, taps);
  }
  // Keeps the variance of a signal through ReLU (He et al., 2015).
  Affine rectified(const std::string& name, int64_t in, int64_t out);
  // Starts by giving the blank most of the probability. Otherwise the first steps teach every layer to say
  // "blank" whatever it hears, and training sits on a long plateau.
  Affine classifier_with_blank(const std::string& name, int64_t in, int64_t classes);
  Affine norm(const std::string& name, int64_t width);
  const Parameter* embedding(const std::string& name, int64_t entries, int64_t width);
  LstmLayer lstm(const std::string& name, int64_t in, int64_t width, int64_t directions);

  const std::deque<Parameter>& all() const { return parameters_; }
  int64_t count() const;  // of values
  int64_t flat_size() const;

  // A parameter's part of any buffer that is laid out like the weights.
  std::vector<Tensor> views_of(const Tensor& flat) const;

  // The weights are left at zero, and so are the gradients, which exist only for training.
  void allocate(Device device, Type operand_type, bool training);
  void initialize(Key seed);
  void round_operands();  // after the weights were changed by anything but the optimizer

  const Tensor& weights() const { return weights_; }
  const Tensor& operands() const { return operands_; }
  const Tensor& gradients() const { return gradients_; }

 private:
  std::deque<Parameter> parameters_;
  Device device_ = Device::kCpu;
  Tensor weights_, operands_, gradients_;
};

}  // namespace voxfit
