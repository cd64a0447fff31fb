#pragma once

#include "voxfit/ops/matrix.h"
#include "voxfit/ops/pass.h"

namespace voxfit {

using kernels::Activation;

struct LinearOptions {
  Activation activation = Activation::kNone;  // none, ReLU, swish or GELU
  const Packing* packing = nullptr;           // needed for dropout
  Dropout dropout;
  bool in_fp32 = false;  // the result; otherwise it has the type of the products
};

// dropout(activation(x W' + b)), for W [out, in] and x in the type of the products. A layer
// without a bias has neither activation nor dropout.
Var linear(Pass& pass, const Var& x, Affine layer, const LinearOptions& options = {});

// residual + scale * dropout(x W' + b); the residual and the result are in fp32.
Var add_linear(Pass& pass, const Var& residual, const Var& x, Affine layer, const Packing& packing,
               Dropout dropout, float scale = 1);

// The halves of linear() that are not products, for ops that make the product themselves. Both work in place.
void add_bias(const Pass& pass, const Matrix& product, const Parameter& bias, Activation activation);
void undo_bias(const Pass& pass, const Matrix& gradient, const Matrix& out, const Parameter& bias,
               Activation activation);

// Given the gradient of x W', adds to the gradients of W and, if it has one, of x.
void product_backward(const Pass& pass, const Var& x, const Parameter& weight, const Matrix& gradient);

// The first half of that.
void add_weight_gradient(const Pass& pass, const Parameter& weight, const Matrix& gradient, const Matrix& x);

}  // namespace voxfit
