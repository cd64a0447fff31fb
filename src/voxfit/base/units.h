#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace voxfit {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

// A finite number and the text after it: "1.5 GiB" is {1.5, "GiB"}. The locale plays no part.
struct Quantity {
  double value = 0;
  std::string unit;
};
std::optional<Quantity> parse_quantity(std::string_view text);
std::optional<double> parse_number(std::string_view text);  // a quantity without a unit

// "8GiB", "900MiB", "1.5 GB", "16g", or plain bytes, in any letter case. KB, MB, GB and TB are powers of
// 1000; KiB ... TiB and the bare letters are powers of 1024. Empty if it is none of these, or not positive.
std::optional<int64_t> parse_bytes(std::string_view text);

std::string format_bytes(int64_t bytes);     // "12 KiB", "640 MiB", "1.50 GiB"
std::string format_seconds(double seconds);  // "3.2 s", "42 min", "9.5 h"

}  // namespace voxfit
