#pragma once

#include "voxfit/ops/kernels/basic.h"

namespace voxfit::kernels {

// The kernels that sum over time take kFlatRow columns of one sequence as a row.
struct SequenceColumns {
  VOXFIT_INLINE SequenceColumns(int64_t index, int width, const int32_t* offsets)
      : sequence(index / ceil_div(width, kFlatRow)),
        first(index % ceil_div(width, kFlatRow) * kFlatRow),
        count(flat_row_width(first / kFlatRow, width)),
        rows{offsets[sequence], offsets[sequence + 1]} {}

  int64_t sequence, first;
  int count;
  Span rows;
};

// sums[s] = the sum over the sequence of x or, if `factors` are given, of x * factors; with `mean`, over its
// length.
template <class T>
struct SequenceSums {
  static constexpr Team kTeam = Team::kColumns;
  const T *x, *factors;
  const int32_t* offsets;
  float* sums;
  int width;
  bool mean;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t index) const {
    const SequenceColumns own(index, width, offsets);
    float* to = sums + own.sequence * width + own.first;
    const float share = mean ? 1 / static_cast<float>(own.rows.end - own.rows.begin) : 1.0F;
    const auto value = [&](int64_t r, int c) { return share * load(x[r * width + own.first + c]); };
    if (factors) {
      set_to_column_sums(lanes, own.rows, own.count, to, [&](int64_t r, int c) {
        return value(r, c) * load(factors[r * width + own.first + c]);
      });
    } else {
      set_to_column_sums(lanes, own.rows, own.count, to, value);
    }
  }
};

// x[t] += values[its sequence]; with `mean`, over the sequence's length.
template <class T>
struct AddToSequences {
  static constexpr Team kTeam = Team::kColumns;
  T* x;
  const float* values;
  const RowPlace* places;
  int width;
  bool mean;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const float* own = values + int64_t{places[row].sequence} * width;
    const float share = mean ? 1 / static_cast<float>(places[row].length) : 1.0F;
    lanes.each(width, [&](int c) { store(x[row * width + c], load(x[row * width + c]) + share * own[c]); });
  }
};

// out[t] = residual[t] + x[t] * gates[its sequence], where the residual may be absent, or be `out`.
template <class T>
struct Gate {
  static constexpr Team kTeam = Team::kColumns;
  const T *x, *residual;
  const float* gates;
  const RowPlace* places;
  T* out;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const float* own = gates + int64_t{places[row].sequence} * width;
    const int64_t start = row * width;
    if (residual) {
      lanes.each(width, [&](int c) {
        store(out[start + c], load(residual[start + c]) + own[c] * load(x[start + c]));
      });
    } else {
      lanes.each(width, [&](int c) { store(out[start + c], own[c] * load(x[start + c])); });
    }
  }
};

// gates = sigmoid(logits) or, given a gradient, gradient *= gates (1 - gates).
struct Sigmoid {
  static constexpr Team kTeam = Team::kColumns;
  const float* logits;
  float *gates, *gradient;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    float* own = gates + row * width;
    if (gradient) {
      lanes.each(width, [&](int c) { gradient[row * width + c] *= own[c] * (1 - own[c]); });
    } else {
      lanes.each(width, [&](int c) { own[c] = sigmoid(logits[row * width + c]); });
    }
  }
};

// What pooling keeps for each sequence: [sequences, 3, width].
struct Pooled {
  enum Part : uint8_t { kMean, kVariance, kLogSum, kParts };
  static constexpr float kLeastVariance = 1e-12F;
};

// Each channel's mean and deviation over time, under the softmax of its logits; without logits, evenly.
template <class T>
struct PoolStatistics {
  static constexpr Team kTeam = Team::kColumns;
  const T *x, *logits;
  const int32_t* offsets;
  float* kept;
  float* out;  // [sequences, 2, width]
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t index) const {
    const SequenceColumns own(index, width, offsets);
    const auto part = [&](int which) {
      return kept + (own.sequence * Pooled::kParts + which) * width + own.first;
    };
    float* mean = part(Pooled::kMean);
    float* variance = part(Pooled::kVariance);
    float* log_sum = part(Pooled::kLogSum);
    const auto at = [&](const T* values, int64_t r, int c) {
      return load(values[r * width + own.first + c]);
    };
    const auto pool = [&](auto weight) {
      set_to_column_sums(lanes, own.rows, own.count, mean,
                         [&](int64_t r, int c) { return weight(r, c) * at(x, r, c); });
      set_to_column_sums(lanes, own.rows, own.count, variance, [&](int64_t r, int c) {
        return weight(r, c) * (at(x, r, c) - mean[c]) * (at(x, r, c) - mean[c]);
      });
    };
    if (logits) {
      lanes.each(own.count, [&](int c) { log_sum[c] = static_cast<float>(kImpossible); });
      for (int64_t r = own.rows.begin; r < own.rows.end; ++r)
        lanes.each(own.count, [&](int c) { log_sum[c] = greater(log_sum[c], at(logits, r, c)); });
      const auto weight = [&](int64_t r, int c) { return exponential(at(logits, r, c) - log_sum[c]); };
      set_to_column_sums(lanes, own.rows, own.count, mean, weight);
      lanes.each(own.count, [&](int c) { log_sum[c] += logf(mean[c]); });
      pool(weight);
    } else {
      pool([share = 1 / static_cast<float>(own.rows.end - own.rows.begin)](int64_t, int) { return share; });
    }
    float* result = out + own.sequence * 2 * width + own.first;
    lanes.each(own.count, [&](int c) {
      result[c] = mean[c];
      result[width + c] = sqrtf(greater(variance[c], Pooled::kLeastVariance));
    });
  }
};

// With weights p, d = x - mean, and m and v the gradients of the mean and of the variance:
//   x_gradient += p (m + 2 v d),  logit_gradient = p (m d + v (d^2 - variance))
template <class T>
struct PoolStatisticsBackward {
  static constexpr Team kTeam = Team::kColumns;
  const T *x, *logits;
  const RowPlace* places;
  const float *kept, *out, *out_gradient;
  T *x_gradient, *logit_gradient;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const int64_t sequence = places[row].sequence;
    const auto part = [&](int which, int c) { return kept[(sequence * Pooled::kParts + which) * width + c]; };
    const float* incoming = out_gradient + sequence * 2 * width;
    const float* deviation = out + (2 * sequence + 1) * width;
    const int64_t start = row * width;
    // Returns the logit's gradient.
    const auto spread = [&](int c, float weight) {
      const float variance = part(Pooled::kVariance, c);
      const float by_variance =
          (variance > Pooled::kLeastVariance ? 0.5F : 0.0F) * incoming[width + c] / deviation[c];
      const float distance = load(x[start + c]) - part(Pooled::kMean, c);
      store(x_gradient[start + c],
            load(x_gradient[start + c]) + weight * (incoming[c] + 2 * by_variance * distance));
      return weight * (incoming[c] * distance + by_variance * (distance * distance - variance));
    };
    if (logits) {
      lanes.each(width, [&](int c) {
        store(logit_gradient[start + c],
              spread(c, exponential(load(logits[start + c]) - part(Pooled::kLogSum, c))));
      });
    } else {
      lanes.each(width, [&, share = 1 / static_cast<float>(places[row].length)](int c) { spread(c, share); });
    }
  }
};

}  // namespace voxfit::kernels
