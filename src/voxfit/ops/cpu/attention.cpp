// Attention in blocks of queries and keys, with a running maximum and sum for each query (Dao et al., 2022).
// Only the logarithm of each query's sum is kept, and the backward pass rebuilds the probabilities from it.

#include <array>
#include <cmath>

#include "voxfit/ops/attention_kernel.h"
#include "voxfit/ops/buffers.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/launch.h"

namespace voxfit::cpu {
namespace {

using kernels::exponential;

constexpr int64_t kQueries = 192;
constexpr int64_t kKeys = 512;

// One head of one sequence.
struct Head {
  int64_t first_row, length, width;
  int index, heads;
  kernels::DropoutMask mask;

  Head(const Pass& pass, const AttentionInputs& inputs, int64_t task)
      : first_row(inputs.packing.offset(task / inputs.heads)),
        length(inputs.packing.length(task / inputs.heads)),
        width(inputs.projected.size(1) / (3L * inputs.heads)),
        index(static_cast<int>(task % inputs.heads)),
        heads(inputs.heads),
        mask(pass.mask(inputs.packing, {inputs.dropout.rate, inputs.dropout.site.at(index)})) {}

  float scale() const { return 1 / std::sqrt(static_cast<float>(width)); }

  // Positions `span` of this head, in the `part`th group of columns: 0 to 2 for q, k and v.
  Matrix of(const Matrix& all, kernels::Span span, int part = 0) const {
    return all.row_range(first_row + span.begin, span.end - span.begin)
        .column_range((part * heads + index) * width, width);
  }

  template <class Body>
  void for_blocks(int64_t size, Body body) const {
    for (int64_t block = 0; block * size < length; ++block) body(kernels::chunk_rows(block, length, size));
  }
};

Matrix product(const Matrix& a, const Matrix& b, const Matrix& scratch) {
  const Matrix out = scratch.shaped(a.rows, b.rows);
  gemm(Device::kCpu, a, b.transposed(), out);
  return out;
}

void forward_head(const Head& head, const Matrix& projected, const Matrix& out, float* log_sums,
                  const Matrix& scratch) {
  head.for_blocks(kQueries, [&](kernels::Span queries) {
    const Matrix result = head.of(out, queries);
    std::array<float, kQueries> tops;
    std::array<float, kQueries> sums{};
    tops.fill(static_cast<float>(kernels::kImpossible));
    head.for_blocks(kKeys, [&](kernels::Span keys) {
      const Matrix scores = product(head.of(projected, queries), head.of(projected, keys, 1), scratch);
      vectorized([=, &tops, &sums, scale = head.scale()] {
        const Lanes lanes;
        const auto count = static_cast<int>(scores.columns);
        for (int64_t q = 0; q < scores.rows; ++q) {
          float* row = scores.as() + q * count;
          const float top = greater(tops[q], scale * lanes.max(count, [&](int k) { return row[k]; }));
          const float shrink = exponential(tops[q] - top);
          kernels::with_mask(head.mask, [&](auto factor) {
            sums[q] = shrink * sums[q] + lanes.sum(count, [&](int k) {
              const float weight = exponential(scale * row[k] - top);
              row[k] = weight * factor(head.first_row + queries.begin + q, static_cast<int>(keys.begin) + k);
              return weight;
            });
          });
          tops[q] = top;
          if (keys.begin > 0)
            lanes.each(static_cast<int>(head.width),
                       [&](int c) { result.as()[q * result.row_stride + c] *= shrink; });
        }
      });
      gemm(Device::kCpu, scores, head.of(projected, keys, 2), result, keys.begin > 0);
    });
    for (int64_t q = 0; q < result.rows; ++q) {
      float* row = result.as() + q * result.row_stride;
      Lanes{}.each(static_cast<int>(head.width), [&, share = 1 / sums[q]](int c) { row[c] *= share; });
      log_sums[(head.first_row + queries.begin + q) * head.heads + head.index] = tops[q] + std::log(sums[q]);
    }
  });
}

// With P the probabilities and M the mask: dV = (M P)' dO, dS = P (M dO V' - rowsum(dO O)), dQ = dS K, dK =
// dS' Q.
void backward_head(const Head& head, const Matrix& projected, const Matrix& out, const float* log_sums,
                   const Matrix& out_gradient, const Matrix& gradient, const Matrix& scratch) {
  head.for_blocks(kQueries, [&](kernels::Span queries) {
    const Matrix result = head.of(out, queries);
    const Matrix incoming = head.of(out_gradient, queries);
    head.for_blocks(kKeys, [&](kernels::Span keys) {
      const Matrix scores = product(head.of(projected, queries), head.of(projected, keys, 1), scratch);
      const Matrix score_gradient = product(incoming, head.of(projected, keys, 2), scratch.row_range(1, 1));
      vectorized([=, scale = head.scale()] {
        const Lanes lanes;
        const auto count = static_cast<int>(scores.columns);
        for (int64_t q = 0; q < scores.rows; ++q) {
          const int64_t row = head.first_row + queries.begin + q;
          const float log_sum = log_sums[row * head.heads + head.index];
          const float expected = lanes.sum(static_cast<int>(head.width), [&](int c) {
            return result.as()[q * result.row_stride + c] * incoming.as()[q * incoming.row_stride + c];
          });
          float* weights = scores.as() + q * count;
          float* gradients = score_gradient.as() + q * count;
          kernels::with_mask(head.mask, [&](auto factor) {
            lanes.each(count, [&](int k) {
              const float probability = exponential(scale * weights[k] - log_sum);
              const float kept = factor(row, static_cast<int>(keys.begin) + k);
              weights[k] = kept * probability;
              gradients[k] = scale * probability * (kept * gradients[k] - expected);
            });
          });
        }
      });
      gemm(Device::kCpu, score_gradient, head.of(projected, keys, 1), head.of(gradient, queries),
           keys.begin > 0);
      gemm(Device::kCpu, score_gradient.transposed(), head.of(projected, queries), head.of(gradient, keys, 1),
           queries.begin > 0);
      gemm(Device::kCpu, scores.transposed(), incoming, head.of(gradient, keys, 2), queries.begin > 0);
    });
  });
}

// Calls `body(head, scratch)` in parallel; `scratch` has `blocks` rows, each with room for a block of scores.
template <class Body>
void for_heads(const Pass& pass, const AttentionInputs& inputs, int64_t blocks, Body body) {
  const int64_t longest = inputs.packing.longest();
  const Tensor scratch =
      pass.empty({thread_count() * blocks, lesser(kQueries, longest) * lesser(kKeys, longest)});
  if (DryRun::active()) return;
  parallel_tasks(inputs.packing.sequences() * inputs.heads, [&](int64_t task, int thread) {
    body(Head(pass, inputs, task), Matrix(scratch).row_range(thread * blocks, blocks));
  });
}

Tensor widened(const Tensor& tensor) { return as_type(Device::kCpu, tensor, at::kFloat); }

}  // namespace

AttentionResult attention(const Pass& pass, const AttentionInputs& inputs) {
  const Tensor log_sums = pass.empty({inputs.packing.rows(), inputs.heads});
  Tensor out = pass.empty({inputs.packing.rows(), inputs.projected.size(1) / 3});
  for_heads(pass, inputs, 1,
            [&, projected = widened(inputs.projected)](const Head& head, const Matrix& scratch) {
              forward_head(head, projected, out, pointer(log_sums), scratch);
            });
  out = as_type(Device::kCpu, out, inputs.projected.scalar_type());

  return {out, [=, &pass](const Tensor& out_gradient) {
            Tensor gradient = pass.empty(inputs.projected.sizes());
            for_heads(pass, inputs, 2,
                      [&, projected = widened(inputs.projected), result = widened(out),
                       incoming = widened(out_gradient)](const Head& head, const Matrix& scratch) {
                        backward_head(head, projected, result, pointer(log_sums), incoming, gradient,
                                      scratch);
                      });
            return gradient;
          }};
}

}  // namespace voxfit::cpu
