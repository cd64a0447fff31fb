#pragma once

// Continuous integrate-and-fire (Dong and Xu, 2020). Frame t covers [ends[t - 1], ends[t]) of a line, which
// is as long as its weight; token u covers [u, u + 1), and is the sum of the frames times their overlaps with
// it.

#include "voxfit/ops/kernels/kernel.h"

namespace voxfit::kernels {

// A frame's weight: relu(scale * sigmoid(logit) - floor).
struct FiringWeight {
  float scale = 1, floor = 0;

  // Never quite zero, so that a sequence without any weight is spread evenly over its tokens.
  VOXFIT_INLINE double operator()(float logit) const {
    return greater(scale * sigmoid(logit) - floor, 0.0F) + 1e-20;
  }

  VOXFIT_INLINE float slope(float logit) const {
    const float gate = sigmoid(logit);
    return scale * gate > floor ? scale * gate * (1 - gate) : 0.0F;
  }
};

struct FiringLine {
  const float* logits;  // [frames]
  const int32_t *frame_offsets, *token_offsets;
  FiringWeight weight;

  VOXFIT_INLINE Span frames(int64_t sequence) const {
    return {frame_offsets[sequence], frame_offsets[sequence + 1]};
  }
  VOXFIT_INLINE int tokens(int64_t sequence) const {
    return token_offsets[sequence + 1] - token_offsets[sequence];
  }

  VOXFIT_INLINE double total(int64_t sequence) const {
    double sum = 0;
    for (int64_t t = frames(sequence).begin; t < frames(sequence).end; ++t) sum += weight(logits[t]);
    return sum;
  }
};

VOXFIT_INLINE float overlap(double begin, double end, int token) {
  return static_cast<float>(greater(lesser<double>(end, token + 1) - greater<double>(begin, token), 0.0));
}

// A row of this kernel is a sequence. With `stretch`, its line is made as long as it has tokens.
struct PlaceFrames {
  static constexpr Team kTeam = Team::kColumns;
  FiringLine line;
  double* ends;
  bool stretch;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t sequence) const {
    lanes.once([&] {
      const double factor = stretch ? line.tokens(sequence) / line.total(sequence) : 1;
      double sum = 0;
      for (int64_t t = line.frames(sequence).begin; t < line.frames(sequence).end; ++t) {
        sum += line.weight(line.logits[t]);
        ends[t] = factor * sum;
      }
    });
  }
};

// A row of this kernel is a token.
struct Integrate {
  static constexpr Team kTeam = Team::kColumns;
  const float* frames;
  const double* ends;
  const int32_t* frame_offsets;
  const RowPlace* token_places;
  float* tokens;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const RowPlace place = token_places[row];
    const int64_t start = frame_offsets[place.sequence];
    const int64_t count = frame_offsets[place.sequence + 1] - start;
    float* sums = tokens + row * width;
    lanes.each(width, [&](int c) { sums[c] = 0; });
    for (int64_t t = start + range_holding(ends + start, count, place.position); t < start + count; ++t) {
      const float share = overlap(t == start ? 0 : ends[t - 1], ends[t], place.position);
      lanes.each(width, [&](int c) { sums[c] += share * frames[t * width + c]; });
      if (ends[t] >= place.position + 1) break;
    }
  }
};

// A row of this kernel is a frame. Moving its end lengthens it and shortens the next, within one token.
struct IntegrateBackward {
  static constexpr Team kTeam = Team::kWarp;
  const float *frames, *token_gradient;
  const double* ends;
  const int32_t* token_offsets;
  const RowPlace* frame_places;
  float *frame_gradient, *end_gradient;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const RowPlace place = frame_places[row];
    const float* incoming = token_gradient + int64_t{token_offsets[place.sequence]} * width;
    const int last_token = token_offsets[place.sequence + 1] - token_offsets[place.sequence] - 1;
    // A position that is not a number gives the last token.
    const auto token_at = [&](double position) {
      return position < last_token ? static_cast<int>(position) : last_token;
    };
    const double begin = place.position == 0 ? 0 : ends[row - 1];
    const int last = token_at(ends[row]);
    set_to_column_sums(
        lanes, {token_at(begin), last + 1}, width, frame_gradient + row * width, [&](int64_t token, int c) {
          return overlap(begin, ends[row], static_cast<int>(token)) * incoming[token * width + c];
        });
    const float* own = frames + row * width;
    const float moved = lanes.sum(place.position + 1 < place.length ? width : 0, [&](int c) {
      return incoming[int64_t{last} * width + c] * (own[c] - own[width + c]);
    });
    lanes.once([&] { end_gradient[row] = moved; });
  }
};

// A row of this kernel is a sequence, whose ends' gradients become its logits'. With w the weights, n their
// sum and U the tokens, ends[t] = U / n * the sum of w up to t.
struct PlaceFramesBackward {
  static constexpr Team kTeam = Team::kColumns;
  FiringLine line;
  const double* ends;
  float* gradient;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t sequence) const {
    lanes.once([&] {
      const Span frames = line.frames(sequence);
      double by_total = 0;
      for (int64_t t = frames.begin; t < frames.end; ++t) by_total += gradient[t] * ends[t];
      const double total = line.total(sequence);
      double later = 0;
      for (int64_t t = frames.end - 1; t >= frames.begin; --t) {
        later += gradient[t];
        gradient[t] = static_cast<float>((line.tokens(sequence) * later - by_total) / total *
                                         line.weight.slope(line.logits[t]));
      }
    });
  }
};

// A row of this kernel is a sequence: its loss |n - U| or, given the losses' gradient, its logits' gradients.
struct CountLoss {
  static constexpr Team kTeam = Team::kColumns;
  FiringLine line;
  const float* loss_gradient;
  float* out;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t sequence) const {
    lanes.once([&] {
      const auto excess = static_cast<float>(line.total(sequence) - line.tokens(sequence));
      if (!loss_gradient) {
        out[sequence] = fabsf(excess);
        return;
      }
      for (int64_t t = line.frames(sequence).begin; t < line.frames(sequence).end; ++t)
        out[t] = (excess < 0 ? -1.0F : 1.0F) * loss_gradient[sequence] * line.weight.slope(line.logits[t]);
    });
  }
};

}  // namespace voxfit::kernels
