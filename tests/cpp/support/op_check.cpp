#include "support/op_check.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

namespace voxfit {

double OpCheck::tolerance() {
  if (type() == at::kFloat) return 2e-5;
  return type() == at::kBFloat16 ? 2.4e-2 : 3e-3;  // a dozen of the type's roundings
}

Tensor OpCheck::random(Shape shape, double deviation) {
  next_key_ = next_key_.at(0);
  return at::empty(shape, at::kDouble).normal_(0, deviation, at::detail::createCPUGenerator(next_key_.bits));
}

Tensor OpCheck::on_device(const Tensor& values, Type as) {
  const Tensor converted = values.detach().to(as).contiguous();
  return upload_bytes(converted.data_ptr(), converted.sizes(), as, test_device());
}

Tensor OpCheck::on_host(const Tensor& tensor) { return tensor.cpu().to(at::kDouble); }

double OpCheck::relative_error(const Tensor& found, const Tensor& expected) {
  EXPECT_EQ(found.numel(), expected.numel());
  return (on_host(found).flatten() - expected.flatten()).norm().item<double>() /
         (expected.norm().item<double>() + 1e-30);
}

Var OpCheck::input(const Tensor& values, Type as) {
  const Tensor value = on_device(values, as);
  inputs_.push_back({value, std::make_shared<Gradient>(value, test_device())});
  leaves_[inputs_.back().gradient.get()] = on_host(value).requires_grad_();
  return inputs_.back();
}

void OpCheck::fill_parameters(double deviation) {
  parameters.allocate(test_device(), type(), true);
  for (const Parameter& parameter : parameters.all()) {
    parameter.value.copy_(random(parameter.shape, deviation).to(type()));
    leaves_[&parameter] = on_host(parameter.value).requires_grad_();
  }
  parameters.round_operands();
}

Packing OpCheck::pack(const std::vector<int64_t>& lengths, Device device) {
  std::vector<Key> keys(lengths.size());
  for (size_t sequence = 0; sequence < keys.size(); ++sequence) keys[sequence] = Key{7}.at(sequence);
  return {device, lengths, keys};
}

Tensor OpCheck::mask(const std::vector<int64_t>& lengths, int64_t width, Dropout dropout) {
  const Packing packing = pack(lengths, Device::kCpu);
  const kernels::DropoutMask factor = Pass(Device::kCpu, at::kFloat, true).mask(packing, dropout);
  Tensor factors = at::empty({packing.rows(), width}, at::kDouble).fill_(1);
  auto* values = factors.data_ptr<double>();
  for (int64_t at = 0; dropout.rate > 0 && at < factors.numel(); ++at)
    values[at] = factor(at / width, static_cast<int>(at % width));
  return factors;
}

Tensor OpCheck::run(const Op& op, const Tensor& out_gradient, Strategy strategy) {
  Pass pass(test_device(), type(), true, strategy);
  const Var out = op(pass);
  const Var loss = pass.output(pass.empty({1, 1}), Uses(out), [&](const Tensor& /*one*/) {
    out.gradient->add(on_device(out_gradient.view(out.value.sizes()), out.value.scalar_type()));
  });
  pass.backward(loss);
  return out.value;
}

void OpCheck::expect_agreement(const Op& op, const Tensor& reference, Strategy strategy) {
  const Tensor out_gradient = random(reference.sizes()).to(type()).to(at::kDouble);
  reference.backward(out_gradient);

  int64_t foretold = 0;
  {
    const DryRun dry;
    run(op, out_gradient, strategy);
    foretold = dry.peak_bytes();
    for (const Var& own : inputs_) own.gradient->take();
  }
  take_peak_tensor_bytes(test_device());
  const int64_t before = take_peak_tensor_bytes(test_device());
  const Tensor out = run(op, out_gradient, strategy);
  const int64_t taken = take_peak_tensor_bytes(test_device()) - before;
  if (test_device() == Device::kCpu) {
    EXPECT_EQ(taken, foretold);
  } else {
    EXPECT_LE(taken, foretold);
  }

  EXPECT_LT(relative_error(out, reference.detach()), tolerance());
  for (size_t index = 0; index < inputs_.size(); ++index) {
    EXPECT_LT(relative_error(inputs_[index].gradient->take(), ref(inputs_[index]).grad()), tolerance())
        << "input " << index;
  }
  for (const Parameter& parameter : parameters.all()) {
    EXPECT_LT(relative_error(parameter.gradient, ref(&parameter).grad()), tolerance()) << parameter.name;
  }
}

}  // namespace voxfit
