#pragma once

#include "voxfit/ops/kernels/kernel.h"

namespace voxfit::kernels {

// table[position] = [cos | sin] of position / 10000^(i / pairs), for i in [0, pairs).
struct RotaryTable {
  static constexpr Team kTeam = Team::kColumns;
  float* table;
  int pairs;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t position) const {
    lanes.each(pairs, [&](int i) {
      const double angle = static_cast<double>(position) * pow(10000.0, -static_cast<double>(i) / pairs);
      table[position * 2 * pairs + i] = static_cast<float>(cos(angle));
      table[position * 2 * pairs + pairs + i] = static_cast<float>(sin(angle));
    });
  }
};

// Turns the pairs (x[i], x[pairs + i]) of every query and key head in place; direction -1 turns them back.
template <class T>
struct Rotate {
  static constexpr Team kTeam = Team::kWarp;
  T* projected;  // [rows, 3, heads, 2 * pairs]
  const float* table;
  const RowPlace* places;
  int heads, pairs;
  float direction;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const float* turn = table + int64_t{places[row].position} * 2 * pairs;
    for (int head = 0; head < 2 * heads; ++head) {
      T* x = projected + (row * 3 * heads + head) * 2 * pairs;
      lanes.each(pairs, [&](int i) {
        const float first = load(x[i]);
        const float second = load(x[pairs + i]);
        const float sine = direction * turn[pairs + i];
        store(x[i], first * turn[i] - second * sine);
        store(x[pairs + i], second * turn[i] + first * sine);
      });
    }
  }
};

// table[p] = [sin | cos] of (p + 1) / 10000^(i / (pairs - 1)), for i in [0, pairs).
struct SinusoidTable {
  static constexpr Team kTeam = Team::kColumns;
  float* table;
  int pairs;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t position) const {
    const float step = -logf(10000) / static_cast<float>(pairs - 1);
    lanes.each(pairs, [&](int i) {
      const float angle = static_cast<float>(position + 1) * expf(static_cast<float>(i) * step);
      table[position * 2 * pairs + i] = sinf(angle);
      table[position * 2 * pairs + pairs + i] = cosf(angle);
    });
  }
};

}  // namespace voxfit::kernels
