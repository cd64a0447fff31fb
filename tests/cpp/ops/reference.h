#pragma once

// The ops in plain ATen, an utterance at a time.

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/linear.h>

#include "voxfit/memory/ledger.h"

namespace voxfit::reference {

// Joins `body(index, rows)` over the sequences of x.
template <class Body>
Tensor each_sequence(const Tensor& x, const std::vector<int64_t>& lengths, Body body) {
  std::vector<Tensor> results;
  for (const Tensor& rows : x.split_with_sizes(lengths)) results.push_back(body(results.size(), rows));
  return at::cat(results);
}

// Of logits [T, U + 1, classes], by the forward recursion, a state at a time.
inline Tensor transducer_loss(const Tensor& logits, const std::vector<int32_t>& labels) {
  const Tensor scores = logits.log_softmax(-1);
  Tensor alpha;
  for (int64_t u = 0; u <= std::ssize(labels); ++u) {
    // With B[t] the sum of this state's blanks before t, alpha[t] = B[t] + logcumsumexp(entering - B)[t].
    const Tensor blanks = scores.select(1, u).select(1, 0);
    const Tensor waited = blanks.cumsum(0) - blanks;
    alpha =
        u == 0 ? waited
               : waited + (alpha + scores.select(1, u - 1).select(1, labels[u - 1]) - waited).logcumsumexp(0);
  }
  return -(alpha[-1] + scores[-1][-1][0]).view({1});
}

}  // namespace voxfit::reference
