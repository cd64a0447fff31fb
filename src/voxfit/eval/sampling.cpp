#include "voxfit/eval/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace voxfit {

Sampler::Sampler(Settings& settings)
    : temperature_(settings.number("decode.temperature", 0, 0, 100)),
      top_k_(settings.integer("decode.top_k", 50, 0)),
      top_p_(settings.number("decode.top_p", 1, 0, 1)) {}

int32_t Sampler::operator()(std::span<const float> logits, Key key) const {
  if (temperature_ == 0) return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
  std::vector<int32_t> ranked(logits.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  const int64_t count = top_k_ == 0 ? std::ssize(logits) : std::min(top_k_, std::ssize(logits));
  std::ranges::partial_sort(ranked, ranked.begin() + count, std::greater(),
                            [&](int32_t id) { return std::pair(logits[id], -id); });
  std::vector<double> sums(count);
  double sum = 0;
  for (int64_t rank = 0; rank < count; ++rank)
    sums[rank] = sum += std::exp((logits[ranked[rank]] - logits[ranked[0]]) / temperature_);
  // The fewest of the likeliest that hold top_p together.
  const auto last = std::lower_bound(sums.begin(), sums.end() - 1, top_p_ * sum);
  return ranked[std::upper_bound(sums.begin(), last, key.uniform() * *last) - sums.begin()];
}

}  // namespace voxfit
