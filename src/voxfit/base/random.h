#pragma once

#include <cstdint>
#include <string_view>

#include "voxfit/base/portable.h"

namespace voxfit {

// Random numbers without state. A key names a draw by its path, such as seed / epoch / example / site /
// position, so the draw is the same whichever thread, worker or micro-batch asks for it.
struct Key {
  uint64_t bits = 0;

  // The child key at `index`, by SplitMix64's mixing function.
  VOXFIT_INLINE constexpr Key at(uint64_t index) const {
    uint64_t mixed = bits + (index + 1) * 0x9e3779b97f4a7c15ULL;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9ULL;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebULL;
    return {mixed ^ (mixed >> 31)};
  }

  constexpr Key named(std::string_view name) const {
    Key key = *this;
    for (const char letter : name) key = key.at(static_cast<unsigned char>(letter));
    return key;
  }

  // In [0, 1).
  constexpr double uniform() const { return static_cast<double>(bits >> 11) * 0x1p-53; }

  // In [0, count).
  constexpr int64_t below(int64_t count) const {
    return static_cast<int64_t>(bits % static_cast<uint64_t>(count));
  }

  // One of many draws under this key, in 32-bit arithmetic so that a loop over `index` vectorises.
  VOXFIT_INLINE constexpr uint32_t word(uint32_t index) const {
    uint32_t mixed = (index + static_cast<uint32_t>(bits)) * 0x9e3779b1U;
    mixed = (mixed ^ (mixed >> 16) ^ static_cast<uint32_t>(bits >> 32)) * 0x21f0aaadU;
    mixed = (mixed ^ (mixed >> 15)) * 0x735a2d97U;
    return mixed ^ (mixed >> 15);
  }
};

}  // namespace voxfit
