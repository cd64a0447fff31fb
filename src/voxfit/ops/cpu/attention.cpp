// Attention in blocks of queries and keys, with a running maximum and sum for each query (Dao et al., 2022).
// Only the logarithm of each query's sum is kept, and the backward pass rebuilds the probabilities from it.

#include <algorithm>
#include <array>
#include <cmath>

#include "voxfit/ops/attention_kernel.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/launch.h"

namespace voxfit::cpu {
namespace {

using kernels::exponential;

constexpr int64_t kQueries = 192;
constexpr int64_t kCausalQueries = 96;  // half of the square that a block has on the diagonal is wasted
constexpr int64_t kKeys = 512;

// Values or gradients.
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

// One thread's room for a block of scores: their sums in fp32, and what is made of them, as a factor of
// products.
struct ScoreBlock {
  Matrix sums, factor;

  // a b'. Rows are padded to whole vectors.
  ScoreBlock filled(const Matrix& a, const Matrix& b) const {
    const auto shaped = [&](const Matrix& room) {
      return room.shaped(a.rows, round_up(b.rows, Lanes::kLanes)).column_range(0, b.rows);
    };
    gemm(Device::kCpu, a, b.transposed(), shaped(sums));
    return {shaped(sums), shaped(factor)};
  }

  const float* sums_of(int64_t row) const { return sums.as() + row * sums.row_stride; }

  // Its first `count` values are to be written; the others are zero.
  template <class T>
  T* factor_of(int64_t row, int count) const {
    T* own = factor.as<T>() + row * factor.row_stride;
    std::fill(own + count, own + factor.row_stride, T{});
    return own;
  }
};

int whole_vectors(int count) { return static_cast<int>(round_up(count, Lanes::kLanes)); }

struct HeadScratch {
  ScoreBlock scores, score_gradient;
  Matrix totals;  // fp32: a block of queries' rows, and for the backward pass all keys' and all values'
};

// to[r] = share(r) * from[r]
template <class T, class Share>
void store_rows(const Matrix& from, const Matrix& to, Share share) {
  vectorized([=] {
    for (int64_t r = 0; r < to.rows; ++r) {
      Lanes{}.each(static_cast<int>(to.columns), [&, own = share(r)](int c) {
        kernels::store(to.as<T>()[r * to.row_stride + c], own * from.as()[r * from.row_stride + c]);
      });
    }
  });
}

template <class T>
void forward_head(const Head& head, const Sides& in, const Matrix& out, float* log_sums,
                  const HeadScratch& scratch) {
  constexpr auto kUnseen = static_cast<float>(kernels::kImpossible);
  head.for_queries([&](kernels::Span queries) {
    const Matrix result = scratch.totals.row_range(0, queries.end - queries.begin);
    std::array<float, kQueries> tops;
    std::array<float, kQueries> sums{};
    tops.fill(kUnseen);
    head.for_keys(queries, [&](kernels::Span keys) {
      const ScoreBlock scores = scratch.scores.filled(head.of(in.queries, queries), head.keys(in, keys));
      vectorized([=, &tops, &sums, scale = head.scale()] {
        const Lanes lanes;
        for (int64_t q = 0; q < result.rows; ++q) {
          const int count = head.seen(queries.begin + q, keys);
          const float* row = scores.sums_of(q);
          T* weights = scores.factor_of<T>(q, whole_vectors(count));
          if (count == 0) continue;
          const auto score = [&](int k) {
            const float own = scale * row[k];
            return k < count ? own : kUnseen;
          };
          const float top = greater(tops[q], lanes.max(whole_vectors(count), score));
          const float shrink = exponential(tops[q] - top);
          kernels::with_mask(head.mask, [&](auto factor) {
            sums[q] = shrink * sums[q] + lanes.sum(whole_vectors(count), [&](int k) {
              const float weight = exponential(score(k) - top);
              kernels::store(weights[k], weight * factor(head.first_row + queries.begin + q,
                                                         static_cast<int>(keys.begin) + k));
              return weight;
            });
          });
          tops[q] = top;
          if (keys.begin > 0)
            lanes.each(static_cast<int>(head.width),
                       [&](int c) { result.as()[q * result.row_stride + c] *= shrink; });
        }
      });
      gemm(Device::kCpu, scores.factor, head.values(in, keys), result, keys.begin > 0);
    });
    store_rows<T>(result, head.of(out, queries), [&](int64_t q) { return 1 / sums[q]; });
    for (int64_t q = 0; q < result.rows; ++q)
      log_sums[(head.first_row + queries.begin + q) * head.heads + head.index] = tops[q] + std::log(sums[q]);
  });
}

// With P the probabilities and M the mask: dV = (M P)' dO, dS = P (M dO V' - rowsum(dO O)), dQ = dS K, dK =
// dS' Q.
template <class T>
void backward_head(const Head& head, const Sides& in, const Matrix& out, const float* log_sums,
                   const Matrix& out_gradient, const Sides& gradient, const HeadScratch& scratch) {
  const auto as_it_is = [](int64_t /*row*/) { return 1.0F; };
  const Matrix key_gradient = scratch.totals.row_range(lesser(kQueries, head.length), head.key_count);
  const Matrix value_gradient = key_gradient.row_range(head.key_count, head.key_count);
  head.for_queries([&](kernels::Span queries) {
    const Matrix result = head.of(out, queries);
    const Matrix incoming = head.of(out_gradient, queries);
    const Matrix query_gradient = scratch.totals.row_range(0, result.rows);
    head.for_keys(queries, [&](kernels::Span keys) {
      const ScoreBlock scores = scratch.scores.filled(head.of(in.queries, queries), head.keys(in, keys));
      const ScoreBlock score_gradient = scratch.score_gradient.filled(incoming, head.values(in, keys));
      vectorized([=, scale = head.scale()] {
        const Lanes lanes;
        for (int64_t q = 0; q < result.rows; ++q) {
          const int64_t row = head.first_row + queries.begin + q;
          const float log_sum = log_sums[row * head.heads + head.index];
          const float expected = lanes.sum(static_cast<int>(head.width), [&](int c) {
            return kernels::load(result.as<T>()[q * result.row_stride + c]) *
                   kernels::load(incoming.as<T>()[q * incoming.row_stride + c]);
          });
          const int count = head.seen(queries.begin + q, keys);
          const float* own = scores.sums_of(q);
          const float* own_gradient = score_gradient.sums_of(q);
          T* weights = scores.factor_of<T>(q, whole_vectors(count));
          T* gradients = score_gradient.factor_of<T>(q, whole_vectors(count));
          kernels::with_mask(head.mask, [&](auto factor) {
            lanes.each(whole_vectors(count), [&](int k) {
              const float probability = exponential(scale * own[k] - log_sum);
              const float kept = factor(row, static_cast<int>(keys.begin) + k);
              const float slope = scale * probability * (kept * own_gradient[k] - expected);
              kernels::store(weights[k], k < count ? kept * probability : 0.0F);
              kernels::store(gradients[k], k < count ? slope : 0.0F);
            });
          });
        }
      });
      const auto of_keys = [&](const Matrix& all) {
        return all.row_range(keys.begin, keys.end - keys.begin);
      };
      gemm(Device::kCpu, score_gradient.factor, head.keys(in, keys), query_gradient, keys.begin > 0);
      gemm(Device::kCpu, score_gradient.factor.transposed(), head.of(in.queries, queries),
           of_keys(key_gradient), queries.end < head.length);
      gemm(Device::kCpu, scores.factor.transposed(), incoming, of_keys(value_gradient),
           queries.end < head.length);
    });
    store_rows<T>(query_gradient, head.of(gradient.queries, queries), as_it_is);
  });
  store_rows<T>(key_gradient, head.keys(gradient, {0, head.key_count}), as_it_is);
  store_rows<T>(value_gradient, head.values(gradient, {0, head.key_count}), as_it_is);
}

// Calls `body(a value of the inputs' type, head, scratch)` in parallel.
template <class Body>
void for_heads(const Pass& pass, const AttentionInputs& inputs, bool backward, Body body) {
  const Type type = inputs.queries.scalar_type();
  const int64_t queries = lesser(kQueries, inputs.query_packing.longest());
  const int64_t keys = inputs.memory_packing.longest();
  const int64_t tasks = inputs.query_packing.sequences() * inputs.heads;
  const int64_t threads = lesser<int64_t>(thread_count(), tasks);
  const int64_t blocks = backward ? 2 : 1;
  const int64_t rows = queries + (backward ? 2 * keys : 0);
  const Tensor sums = pass.empty({threads * blocks, queries * round_up(lesser(kKeys, keys), Lanes::kLanes)});
  const Tensor factors = type == at::kFloat ? sums : pass.empty(sums.sizes(), type);
  const Tensor totals = pass.empty({threads * rows, inputs.width / inputs.heads});
  if (DryRun::active()) return;
  const auto block = [&](int64_t index) {
    return ScoreBlock{Matrix(sums).row_range(index, 1), Matrix(factors).row_range(index, 1)};
  };
  parallel_tasks(tasks, [&](int64_t task, int thread) {
    const HeadScratch scratch{block(thread * blocks), block(thread * blocks + blocks - 1),
                              Matrix(totals).row_range(thread * rows, rows)};
    with_type(type, [&](auto value) { body(value, Head(pass, inputs, task), scratch); });
  });
}

}  // namespace

AttentionResult attention(const Pass& pass, const AttentionInputs& inputs) {
  const Type type = inputs.queries.scalar_type();
  const Tensor log_sums = pass.empty({inputs.query_packing.rows(), inputs.heads});
  const Tensor out = pass.empty({inputs.query_packing.rows(), inputs.width}, type);
  for_heads(pass, inputs, false, [&]<class T>(T, const Head& head, const HeadScratch& scratch) {
    forward_head<T>(head, {inputs.queries, inputs.memory}, out, pointer(log_sums), scratch);
  });
  return {out, [=, &pass](const Tensor& out_gradient) {
            const Tensor queries = pass.empty(inputs.queries.sizes(), type);
            const Tensor memory = inputs.is_self() ? queries : pass.empty(inputs.memory.sizes(), type);
            for_heads(pass, inputs, true, [&]<class T>(T, const Head& head, const HeadScratch& scratch) {
              backward_head<T>(head, {inputs.queries, inputs.memory}, out, pointer(log_sums), out_gradient,
                               {queries, memory}, scratch);
            });
            return AttentionGradients{queries, memory};
          }};
}

}  // namespace voxfit::cpu
