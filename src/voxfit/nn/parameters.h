#pragma once

#include <array>
#include <deque>
#include <string>

#include "voxfit/ops/lstm.h"
#include "voxfit/ops/parameter.h"

namespace voxfit {

struct NamedTensor {
  std::string name;
  Tensor tensor;  // with any strides
  Fit fit = Fit::kExact;
};

// A model's parameters. They are declared first, which takes no memory, and then laid out in flat buffers in
// that order, each from the start of a row of kernels::kFlatRow values: first those that the optimizer
// trains, then running statistics, then the frozen ones.
class Parameters {
 public:
  Parameter* add(std::string name, std::vector<int64_t> shape, Initial initial, StoredAs stored = {});
  // One that is only ever a factor of products.
  Parameter* factor(std::string name, std::vector<int64_t> shape, Initial initial, StoredAs stored = {});

  // As PyTorch's layers start: uniform in +-1 / sqrt(inputs to an output).
  Affine affine(const std::string& name, std::vector<int64_t> weight_shape, int64_t outputs, int64_t inputs,
                StoredAs stored = {});
  Affine linear(const std::string& name, int64_t in, int64_t out) { return affine(name, {out, in}, out, in); }
  Affine depthwise(const std::string& name, int64_t taps, int64_t width);
  // Keeps the variance of a signal through ReLU (He et al., 2015).
  Affine rectified(const std::string& name, int64_t in, int64_t out);
  // Starts by giving the blank most of the probability. Otherwise the first steps teach every layer to say
  // "blank" whatever it hears, and training sits on a long plateau.
  Affine classifier_with_blank(const std::string& name, int64_t in, int64_t classes);
  Norm norm(const std::string& name, int64_t width, float epsilon = 1e-5F);
  BatchNorm batch_norm(const std::string& name, int64_t width);
  // The weight is [out, taps * in], and stored as torch.nn.Conv1d's.
  Affine convolution(const std::string& name, int64_t in, int64_t out, int64_t taps);
  // Files of first weights may have fewer classes.
  Affine classifier(const std::string& name, int64_t in, int64_t classes);
  Parameter* embedding(const std::string& name, int64_t entries, int64_t width);
  LstmLayer lstm(const std::string& name, int64_t in, int64_t width, int64_t directions);

  // Stored as that layer of a torch.nn.LSTM.
  LstmLayer torch_lstm(const std::string& name, int layer, int64_t in, int64_t width, int64_t directions);

  // Freezes the parameters under each of these names, such as "encoder" or "decoder.embed".
  void freeze(const std::vector<std::string>& names);

  const std::deque<Parameter>& all() const { return parameters_; }
  int64_t count() const;  // of values, without running statistics

  // The values of a flat buffer that are the trained parameters', and that are the running statistics'.
  int64_t trained_size() const { return sizes()[0]; }
  int64_t statistics_size() const { return sizes()[1]; }

  // The parts of any buffer that is laid out like the weights, as files name and shape them. A shorter buffer
  // has only the parameters that it reaches.
  std::vector<NamedTensor> stored(const Tensor& flat, const std::string& suffix = "") const;

  // The weights are left at zero, and so are the gradients, which exist only for training.
  void allocate(Device device, Type operand_type, bool training);
  // The same for a model that is only used: factors are held in the type of the products alone, and there is
  // no buffer of weights(). Fill held(), then call round_operands().
  void allocate_for_use(Device device, Type operand_type);
  std::vector<NamedTensor> held() const;

  void initialize(Key seed);
  void round_operands();  // after the weights were changed by anything but the optimizer

  const Tensor& weights() const { return weights_; }
  const Tensor& operands() const { return operands_; }
  const Tensor& gradients() const { return gradients_; }

 private:
  std::array<int64_t, 3> sizes() const;
  std::vector<Tensor> views_of(const Tensor& flat) const;
  void assign(Tensor Parameter::* member, const Tensor& flat);
  std::vector<NamedTensor> named(const std::vector<Tensor>& views, const std::string& suffix) const;

  std::deque<Parameter> parameters_;
  Device device_ = Device::kCpu;
  Tensor weights_, operands_, gradients_;
};

}  // namespace voxfit
