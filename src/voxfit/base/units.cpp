#include "voxfit/base/units.h"

#include <charconv>
#include <cmath>
#include <iomanip>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"

namespace voxfit {
namespace {

std::optional<double> bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t prefix = std::string_view("kmgt").find(unit.front());
  unit.remove_prefix(1);
  if (prefix == std::string_view::npos || !(unit.empty() || unit == "b" || unit == "i" || unit == "ib"))
    return {};
  return std::pow(unit == "b" ? 1000 : 1024, prefix + 1);
}

std::string with_unit(double value, int decimals, std::string_view unit) {
  return concat(std::fixed, std::setprecision(decimals), value, " ", unit);
}

}  // namespace

std::optional<Quantity> parse_quantity(std::string_view text) {
  text = trim(text);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || !std::isfinite(value)) return {};
  return Quantity{value, std::string(trim(text.substr(end - text.data())))};
}

std::optional<double> parse_number(std::string_view text) {
  const auto quantity = parse_quantity(text);
  if (!quantity || !quantity->unit.empty()) return {};
  return quantity->value;
}

std::optional<int64_t> parse_bytes(std::string_view text) {
  const auto quantity = parse_quantity(text);
  if (!quantity) return {};
  const double bytes = std::round(quantity->value * bytes_in(lower_case(quantity->unit)).value_or(0));
  if (bytes < 1 || bytes >= 0x1p63) return {};
  return static_cast<int64_t>(bytes);
}

std::string format_bytes(int64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (std::abs(value) >= kGiB) return with_unit(value / kGiB, 2, "GiB");
  if (std::abs(value) >= kMiB) return with_unit(value / kMiB, 0, "MiB");
  if (std::abs(value) >= kKiB) return with_unit(value / kKiB, 0, "KiB");
  return with_unit(value, 0, "B");
}

std::string format_seconds(double seconds) {
  if (seconds >= 2 * 3600) return with_unit(seconds / 3600, 1, "h");
  if (seconds >= 2 * 60) return with_unit(seconds / 60, 0, "min");
  return with_unit(seconds, seconds < 10 ? 1 : 0, "s");
}

}  // namespace voxfit
