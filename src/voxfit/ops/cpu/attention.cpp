// Attention in blocks of queries and keys, with a running maximum and sum for each query (Dao et al., 2022).
// Only the logarithm of each query's sum is kept, and the backward pass rebuilds the probabilities from it.

#include <algorithm>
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
constexpr int64_t kCausalQueries = 96;  // half of the square that a block has on the diagonal is wasted
constexpr int64_t kKeys = 512;

// Values or gradients, in fp32.
struct Sides {
  Matrix queries, memory;
};

// One head of one sequence.
struct Head {
  int64_t first_row, length, first_key, key_count, width;
  int index, heads;
  bool causal;
  kernels::DropoutMask mask;

  Head(const Pass& pass, const AttentionInputs& inputs, int64_t task)
      : first_row(inputs.query_packing.offset(task / inputs.heads)),
        length(inputs.query_packing.length(task / inputs.heads)),
        first_key(inputs.memory_packing.offset(task / inputs.heads)),
        key_count(inputs.memory_packing.length(task / inputs.heads)),
        width(inputs.width / inputs.heads),
        index(static_cast<int>(task % inputs.heads)),
        heads(inputs.heads),
        causal(inputs.causal),
        mask(pass.mask(inputs.query_packing, {inputs.dropout.rate, inputs.dropout.site.at(index)})) {}

  float scale() const { return 1 / std::sqrt(static_cast<float>(width)); }

  // This head's part of positions `span`: of the queries or the result, of the keys, and of the values.
  Matrix of(const Matrix& all, kernels::Span span) const {
    return all.row_range(first_row + span.begin, span.end - span.begin).column_range(index * width, width);
  }
  Matrix keys(const Sides& all, kernels::Span span) const { return of_memory(all.memory, span, 2); }
  Matrix values(const Sides& all, kernels::Span span) const { return of_memory(all.memory, span, 1); }
  Matrix of_memory(const Matrix& all, kernels::Span span, int64_t parts_from_end) const {
    return all.row_range(first_key + span.begin, span.end - span.begin)
        .column_range(all.columns - (parts_from_end * heads - index) * width, width);
  }

  // The last block first, as it alone is sure to see every key.
  template <class Body>
  void for_queries(Body body) const {
    const int64_t size = causal ? kCausalQueries : kQueries;
    for (int64_t block = ceil_div(length, size) - 1; block >= 0; --block)
      body(kernels::chunk_rows(block, length, size));
  }

  template <class Body>
  void for_keys(kernels::Span queries, Body body) const {
    const int64_t end = causal ? queries.end : key_count;
    for (int64_t block = 0; block * kKeys < end; ++block) body(kernels::chunk_rows(block, end, kKeys));
  }

  // How many of a block of keys the query sees.
  int seen(int64_t query, kernels::Span block) const {
    return static_cast<int>(std::clamp(causal ? query + 1 : block.end, block.begin, block.end) - block.begin);
  }
};

Matrix product(const Matrix& a, const Matrix& b, const Matrix& scratch) {
  const Matrix out = scratch.shaped(a.rows, b.rows);
  gemm(Device::kCpu, a, b.transposed(), out);
  return out;
}

void forward_head(const Head& head, const Sides& in, const Matrix& out, float* log_sums,
                  const Matrix& scratch) {
  head.for_queries([&](kernels::Span queries) {
    const Matrix result = head.of(out, queries);
    std::array<float, kQueries> tops;
    std::array<float, kQueries> sums{};
    tops.fill(static_cast<float>(kernels::kImpossible));
    head.for_keys(queries, [&](kernels::Span keys) {
      const Matrix scores = product(head.of(in.queries, queries), head.keys(in, keys), scratch);
      vectorized([=, &tops, &sums, scale = head.scale()] {
        const Lanes lanes;
        for (int64_t q = 0; q < scores.rows; ++q) {
          float* row = scores.as() + q * scores.columns;
          const int count = head.seen(queries.begin + q, keys);
          std::fill(row + count, row + scores.columns, 0.0F);
          if (count == 0) continue;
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
      gemm(Device::kCpu, scores, head.values(in, keys), result, keys.begin > 0);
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
void backward_head(const Head& head, const Sides& in, const Matrix& out, const float* log_sums,
                   const Matrix& out_gradient, const Sides& gradient, const Matrix& scratch) {
  head.for_queries([&](kernels::Span queries) {
    const Matrix result = head.of(out, queries);
    const Matrix incoming = head.of(out_gradient, queries);
    head.for_keys(queries, [&](kernels::Span keys) {
      const Matrix scores = product(head.of(in.queries, queries), head.keys(in, keys), scratch);
      const Matrix score_gradient = product(incoming, head.values(in, keys), scratch.row_range(1, 1));
      vectorized([=, scale = head.scale()] {
        const Lanes lanes;
        for (int64_t q = 0; q < scores.rows; ++q) {
          const int64_t row = head.first_row + queries.begin + q;
          const float log_sum = log_sums[row * head.heads + head.index];
          const float expected = lanes.sum(static_cast<int>(head.width), [&](int c) {
            return result.as()[q * result.row_stride + c] * incoming.as()[q * incoming.row_stride + c];
          });
          float* weights = scores.as() + q * scores.columns;
          float* gradients = score_gradient.as() + q * scores.columns;
          const int count = head.seen(queries.begin + q, keys);
          std::fill(weights + count, weights + scores.columns, 0.0F);
          std::fill(gradients + count, gradients + scores.columns, 0.0F);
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
      gemm(Device::kCpu, score_gradient, head.keys(in, keys), head.of(gradient.queries, queries),
           keys.begin > 0);
      gemm(Device::kCpu, score_gradient.transposed(), head.of(in.queries, queries), head.keys(gradient, keys),
           queries.end < head.length);
      gemm(Device::kCpu, scores.transposed(), incoming, head.values(gradient, keys),
           queries.end < head.length);
    });
  });
}

// Calls `body(head, scratch)` in parallel; `scratch` has `blocks` rows, each with room for a block of scores.
template <class Body>
void for_heads(const Pass& pass, const AttentionInputs& inputs, int64_t blocks, Body body) {
  const Tensor scratch =
      pass.empty({thread_count() * blocks, lesser(kQueries, inputs.query_packing.longest()) *
                                               lesser(kKeys, inputs.memory_packing.longest())});
  if (DryRun::active()) return;
  parallel_tasks(inputs.query_packing.sequences() * inputs.heads, [&](int64_t task, int thread) {
    body(Head(pass, inputs, task), Matrix(scratch).row_range(thread * blocks, blocks));
  });
}

Tensor widened(const Tensor& tensor) { return as_type(Device::kCpu, tensor, at::kFloat); }

// `make` of the queries and of the memory, once if they are one.
template <class Make>
AttentionGradients for_both(const AttentionInputs& inputs, Make make) {
  const Tensor queries = make(inputs.queries);
  return {queries, inputs.is_self() ? queries : make(inputs.memory)};
}

}  // namespace

AttentionResult attention(const Pass& pass, const AttentionInputs& inputs) {
  const Tensor log_sums = pass.empty({inputs.query_packing.rows(), inputs.heads});
  Tensor out = pass.empty({inputs.query_packing.rows(), inputs.width});
  for_heads(pass, inputs, 1, [&, in = for_both(inputs, widened)](const Head& head, const Matrix& scratch) {
    forward_head(head, {in.queries, in.memory}, out, pointer(log_sums), scratch);
  });
  out = as_type(Device::kCpu, out, inputs.queries.scalar_type());
  return {out, [=, &pass](const Tensor& out_gradient) {
            AttentionGradients gradients =
                for_both(inputs, [&](const Tensor& like) { return pass.empty(like.sizes()); });
            for_heads(pass, inputs, 2,
                      [&, in = for_both(inputs, widened), result = widened(out),
                       incoming = widened(out_gradient)](const Head& head, const Matrix& scratch) {
                        backward_head(head, {in.queries, in.memory}, result, pointer(log_sums), incoming,
                                      {gradients.queries, gradients.memory}, scratch);
                      });
            return gradients;
          }};
}

}  // namespace voxfit::cpu
