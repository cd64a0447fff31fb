#pragma once

#include <ATen/TensorOperators.h>
#include <gtest/gtest.h>

#include <map>

#include "support/device.h"
#include "voxfit/nn/parameters.h"

namespace voxfit {

// Holds an op against a reference in plain ATen, which runs on the CPU in fp64 under LibTorch's autograd.
// The test's parameter is the type of the products.
class OpCheck : public testing::TestWithParam<Type> {
 protected:
  static Type type() { return GetParam(); }
  static double tolerance();

  // Normal values, as fp64 on the CPU.
  Tensor random(Shape shape, double deviation = 1);

  static Tensor on_device(const Tensor& values, Type as);
  static Tensor on_host(const Tensor& tensor);
  static double relative_error(const Tensor& found, const Tensor& expected);

  // An activation with these values, rounded to `as`.
  Var input(const Tensor& values, Type as);
  Var input(Shape shape, Type as) { return input(random(shape), as); }

  // Allocates the parameters and gives them random values that the type of the products holds exactly.
  void fill_parameters(double deviation = 0.3);

  static Packing pack(const std::vector<int64_t>& lengths, Device device = test_device());

  // The reference's side of an input or a parameter.
  Tensor ref(const Var& input) const { return leaves_.at(input.gradient.get()); }
  Tensor ref(const Parameter* parameter) const { return leaves_.at(parameter); }

  // Dropout's factors [rows, width] for pack(lengths).
  static Tensor mask(const std::vector<int64_t>& lengths, int64_t width, Dropout dropout);

  using Op = std::function<Var(Pass&)>;

  // Runs both halves of the op, and returns its result.
  static Tensor run(const Op& op, const Tensor& out_gradient, Strategy strategy = {});

  // The result and every gradient agree; and a dry run foretells the peak of memory.
  void expect_agreement(const Op& op, const Tensor& reference, Strategy strategy = {});

  Parameters parameters;

 private:
  Key next_key_;
  std::vector<Var> inputs_;
  std::map<const void*, Tensor> leaves_;
};

#define CHECK_IN_EVERY_PRECISION(Suite)                                                      \
  INSTANTIATE_TEST_SUITE_P(In, Suite, testing::Values(at::kFloat, at::kBFloat16, at::kHalf), \
                           [](const auto& test) { return std::string(c10::toString(test.param)); })

}  // namespace voxfit
