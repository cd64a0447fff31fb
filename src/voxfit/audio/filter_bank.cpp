#include "voxfit/audio/filter_bank.h"

#include <kissfft/kiss_fftr.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numbers>

#include "voxfit/base/error.h"

namespace voxfit {
namespace {

constexpr double kFullScale = 32768;
constexpr double kLowestHertz = 20;
constexpr float kPreEmphasis = 0.97F;

int64_t samples_in(double milliseconds, int64_t rate) {
  return static_cast<int64_t>(milliseconds * static_cast<double>(rate) / 1000);
}

double mel(double hertz) { return 1127 * std::log1p(hertz / 700); }

// Mean 0, variance 1 and close to Gaussian: the sum of four uniform bytes.
VOXFIT_INLINE float noise(uint32_t bits) {
  const auto sum = static_cast<int32_t>((bits & 255) + (bits >> 8 & 255) + (bits >> 16 & 255) + (bits >> 24));
  return static_cast<float>(sum - 510) / 147.8F;
}

// log(max(value, epsilon)) for value >= 0, in a form that vectorises. With value = m 2^e and m in
// [sqrt(1/2), sqrt(2)), log m = 2 atanh(s) for s = (m - 1) / (m + 1); as |s| < 0.172, four terms reach
// rounding.
VOXFIT_INLINE float floored_log(float value) {
  constexpr auto kFloor = std::bit_cast<int32_t>(std::numeric_limits<float>::epsilon());
  constexpr auto kRootHalf = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const int32_t bits = greater(std::bit_cast<int32_t>(value), kFloor);
  const int32_t exponent = (bits - kRootHalf) >> 23;
  const auto mantissa = std::bit_cast<float>(bits - exponent * (1 << 23));
  const float s = (mantissa - 1) / (mantissa + 1);
  const float square = s * s;
  return static_cast<float>(exponent) * std::numbers::ln2_v<float> +
         s * (2 + square * (2.0F / 3 + square * (2.0F / 5 + square * (2.0F / 7))));
}

}  // namespace

FilterBank::FilterBank(Settings& settings)
    : rate_(settings.integer("features.sample_rate", 16000, 4000, 192000)),
      bins_(settings.integer("features.mel_bins", 80, 1, 512)),
      window_(samples_in(settings.number("features.window_ms", 25, 1, 1000), rate_)),
      shift_(samples_in(settings.number("features.shift_ms", 10, 1, 1000), rate_)),
      fft_size_(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(window_)))),
      dither_(static_cast<float>(settings.number("features.dither", 0, 0, kFullScale) / kFullScale)) {
  if (shift_ > window_) {
    throw InputError("features.shift_ms spans ", shift_, " samples and features.window_ms only ", window_,
                     ", which would skip audio. Shorten the shift or lengthen the window.");
  }
  make_taper(settings.choice("features.window", {"povey", "hamming"}) == "povey",
             settings.number("features.scale", kFullScale, 1, kFullScale));
  make_triangles();
}

// The taper also scales the samples.
void FilterBank::make_taper(bool povey, double scale) {
  for (int64_t sample = 0; sample < window_; ++sample) {
    const double cosine =
        std::cos(2 * std::numbers::pi * static_cast<double>(sample) / static_cast<double>(window_ - 1));
    taper_.push_back(
        static_cast<float>(scale * (povey ? std::pow(0.5 - 0.5 * cosine, 0.85) : 0.54 - 0.46 * cosine)));
  }
}

void FilterBank::make_triangles() {
  const auto rate = static_cast<double>(rate_);
  const double spacing = (mel(rate / 2) - mel(kLowestHertz)) / static_cast<double>(bins_ + 1);
  double centre = mel(kLowestHertz);
  triangles_.resize(bins_);
  for (Triangle& triangle : triangles_) {
    centre += spacing;
    for (int64_t line = 0; line < fft_size_ / 2; ++line) {
      const double hertz = rate * static_cast<double>(line) / static_cast<double>(fft_size_);
      const double weight = 1 - std::abs(mel(hertz) - centre) / spacing;
      if (weight <= 0) continue;
      if (triangle.weights.empty()) triangle.first = line;
      triangle.weights.push_back(static_cast<float>(weight));
    }
  }
}

FilterBank::Stream::Stream(const FilterBank& bank, std::optional<Key> dither, std::span<float> features)
    : bank_(bank),
      dither_(bank.dither_ > 0 ? dither : std::nullopt),
      unwritten_(features),
      transform_(kiss_fftr_alloc(static_cast<int>(bank.fft_size_), 0, nullptr, nullptr), &std::free),
      dithered_(bank.window_),
      tapered_(bank.fft_size_),
      spectrum_(bank.fft_size_ + 2),
      power_(bank.fft_size_ / 2) {
  if (!transform_) throw std::bad_alloc();
}

void FilterBank::Stream::push(std::span<const float> samples) {
  if (unwritten_.empty()) return;
  pending_.insert(pending_.end(), samples.begin(), samples.end());
  int64_t start = 0;
  for (; start + bank_.window_ <= std::ssize(pending_) && !unwritten_.empty(); start += bank_.shift_) {
    write_frame(&pending_[start]);
    unwritten_ = unwritten_.subspan(bank_.bins_);
    ++frame_;
  }
  pending_.erase(pending_.begin(), pending_.begin() + start);
}

void FilterBank::Stream::write_frame(const float* samples) {
  const int64_t window = bank_.window_;
  if (dither_) {
    const Key key = dither_->at(frame_);
#pragma omp simd
    for (int64_t at = 0; at < window; ++at) dithered_[at] = samples[at] + bank_.dither_ * noise(key.word(at));
    samples = dithered_.data();
  }

  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t at = 0; at < window; ++at) sum += samples[at];
  const float mean = sum / static_cast<float>(window);
  tapered_[0] = (1 - kPreEmphasis) * (samples[0] - mean) * bank_.taper_[0];
#pragma omp simd
  for (int64_t at = 1; at < window; ++at) {
    tapered_[at] = (samples[at] - mean - kPreEmphasis * (samples[at - 1] - mean)) * bank_.taper_[at];
  }

  kiss_fftr(transform_.get(), tapered_.data(), reinterpret_cast<kiss_fft_cpx*>(spectrum_.data()));
#pragma omp simd
  for (size_t line = 0; line < power_.size(); ++line) {
    power_[line] =
        spectrum_[2 * line] * spectrum_[2 * line] + spectrum_[2 * line + 1] * spectrum_[2 * line + 1];
  }

  float* energies = unwritten_.data();
  for (int64_t bin = 0; bin < bank_.bins_; ++bin) {
    const Triangle& triangle = bank_.triangles_[bin];
    float energy = 0;
    for (size_t at = 0; at < triangle.weights.size(); ++at)
      energy += triangle.weights[at] * power_[triangle.first + at];
    energies[bin] = energy;
  }
#pragma omp simd
  for (int64_t bin = 0; bin < bank_.bins_; ++bin) energies[bin] = floored_log(energies[bin]);
}

}  // namespace voxfit
