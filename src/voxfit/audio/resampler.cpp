#include "voxfit/audio/resampler.h"

#include <utility>

#include "voxfit/base/error.h"

namespace voxfit {
namespace {

constexpr size_t kBlockSamples = 8192;

void check(soxr_error_t error) {
  if (error != nullptr) throw Error("Resampling failed: ", error, ".");
}

}  // namespace

// A filter serves one clip: the rounding of a reused one would depend on the clips before.
Resampler::Resampler(double from_rate, double to_rate, Sink sink) : sink_(std::move(sink)) {
  if (from_rate == to_rate) return;
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  soxr_error_t error = nullptr;
  filter_.reset(soxr_create(from_rate, to_rate, 1, &error, nullptr, &quality, nullptr));
  check(error);
  block_.resize(kBlockSamples);
}

void Resampler::push(std::span<const float> samples) {
  if (!filter_) return sink_(samples);
  const bool ended = samples.empty();
  size_t made = 0;
  do {
    size_t used = 0;
    check(soxr_process(filter_.get(), ended ? nullptr : samples.data(), samples.size(), &used, block_.data(),
                       block_.size(), &made));
    samples = samples.subspan(used);
    sink_({block_.data(), made});
  } while (ended ? made > 0 : !samples.empty());
}

}  // namespace voxfit
