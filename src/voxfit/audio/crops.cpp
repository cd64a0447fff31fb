#include "voxfit/audio/crops.h"

#include <kissfft/kiss_fftr.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "voxfit/audio/resampler.h"

namespace voxfit {

namespace {

constexpr float kSilence = 1e-6F;

// The clip's samples that give so many at the new rate, with one to spare for rounding.
int64_t source_samples(const Clip& clip, double source_rate, int64_t rate, int64_t count) {
  const double ratio = source_rate / static_cast<double>(rate);
  return std::min(
      clip.length.samples,
      ratio == 1 ? count : static_cast<int64_t>(std::ceil(ratio * static_cast<double>(count + 1))));
}

int64_t read_from(const Clip& clip, int64_t first, double source_rate, int64_t rate,
                  std::span<float> samples) {
  std::span<float> unwritten = samples;
  Resampler resampler(source_rate, static_cast<double>(rate), [&](std::span<const float> block) {
    const size_t count = std::min(block.size(), unwritten.size());
    std::copy_n(block.begin(), count, unwritten.begin());
    unwritten = unwritten.subspan(count);
  });
  read_clip(clip, first, source_samples(clip, source_rate, rate, std::ssize(samples)),
            [&](std::span<const float> block) { resampler.push(block); });
  resampler.push({});
  std::ranges::fill(unwritten, 0.0F);
  return std::ssize(samples) - std::ssize(unwritten);
}

double power_of(std::span<const float> samples) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t at = 0; at < samples.size(); ++at) sum += double{samples[at]} * samples[at];
  return sum / static_cast<double>(samples.size());
}

void scale_to_peak(std::span<float> samples) {
  float peak = 0;
  for (const float sample : samples) peak = std::max(peak, std::abs(sample));
  for (float& sample : samples) sample /= peak + kSilence;
}

// A real FFT of one size, in one direction. Setting it up costs more than using it.
class Transform {
 public:
  kiss_fftr_state* of(int size, bool inverse) {
    if (std::exchange(size_, size) != size)
      state_.reset(kiss_fftr_alloc(size, inverse ? 1 : 0, nullptr, nullptr));
    if (!state_) throw std::bad_alloc();
    return state_.get();
  }

 private:
  int size_ = 0;
  std::unique_ptr<kiss_fftr_state, void (*)(void*)> state_{nullptr, &std::free};
};

}  // namespace

int64_t read_crop(const Clip& clip, int64_t rate, double speed, Key key, std::span<float> samples) {
  const double source_rate = clip.length.rate * speed;
  const int64_t spare = clip.length.samples - source_samples(clip, source_rate, rate, std::ssize(samples));
  return read_from(clip, key.below(spare + 1), source_rate, rate, samples);
}

void add_noise(std::span<float> samples, int64_t rate, const Clip& noise, double snr, Key key) {
  std::vector<float> added(samples.size());
  const auto own = static_cast<size_t>(std::max<int64_t>(read_crop(noise, rate, 1, key, added), 1));
  for (size_t at = own; at < added.size(); ++at) added[at] = added[at - own];
  const auto gain = static_cast<float>(
      std::sqrt((power_of(samples) + kSilence) / (power_of(added) + kSilence) / std::pow(10, snr / 10)));
  for (size_t at = 0; at < samples.size(); ++at) samples[at] += gain * added[at];
  scale_to_peak(samples);
}

void add_reverberation(std::span<float> samples, int64_t rate, const Clip& response) {
  const int size = kiss_fftr_next_fast_size_real(static_cast<int>(2 * samples.size()));
  std::vector<float> padded(size);
  const std::span<float> start = std::span(padded).first(samples.size());
  read_from(response, 0, response.length.rate, rate, start);
  const double energy = power_of(start) * static_cast<double>(start.size());
  if (energy == 0) return;

  thread_local Transform forward;
  thread_local Transform backward;
  const auto spectrum = [&] {
    std::vector<kiss_fft_cpx> lines(size / 2 + 1);
    kiss_fftr(forward.of(size, false), padded.data(), lines.data());
    return lines;
  };
  const auto scale = static_cast<float>(1 / std::sqrt(energy) / size);
  for (float& sample : start) sample *= scale;
  std::vector<kiss_fft_cpx> product = spectrum();
  std::ranges::copy(samples, padded.begin());
  const std::vector<kiss_fft_cpx> signal = spectrum();
  for (size_t line = 0; line < product.size(); ++line) {
    const auto [a, b] = product[line];
    product[line] = {a * signal[line].r - b * signal[line].i, a * signal[line].i + b * signal[line].r};
  }
  kiss_fftri(backward.of(size, true), product.data(), padded.data());
  std::ranges::copy(start, samples.begin());
  scale_to_peak(samples);
}

// For each sample: two transforms of 20 bytes, three buffers of 8, and the crop twice; and a tenth for
// padding.
int64_t corruption_bytes(int64_t samples) { return 80 * samples; }

}  // namespace voxfit
