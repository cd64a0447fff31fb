#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "voxfit/base/random.h"
#include "voxfit/base/settings.h"

struct kiss_fftr_state;

namespace voxfit {

// Kaldi's log-mel filter banks with its defaults. For each whole window of samples, by default in the 16-bit
// range: add dither, remove the mean, pre-emphasise by 0.97, taper, pad to a power of two, take the power
// spectrum, sum it under triangles evenly spaced in mel from 20 Hz to half the rate, and take the floored
// logarithm.
class FilterBank {
 public:
  explicit FilterBank(Settings& settings);

  int64_t rate() const { return rate_; }
  int64_t shift() const { return shift_; }
  int64_t bins() const { return bins_; }
  int64_t frames(int64_t samples) const { return samples < window_ ? 0 : 1 + (samples - window_) / shift_; }

  // One clip on its way through the bank, with the scratch that it needs.
  class Stream {
   public:
    // Fills `features` [frames, bins] as samples arrive. Without a key there is no dither.
    Stream(const FilterBank& bank, std::optional<Key> dither, std::span<float> features);

    // Full scale is 1. Samples past the last frame are ignored.
    void push(std::span<const float> samples);
    bool full() const { return unwritten_.empty(); }

   private:
    void write_frame(const float* samples);

    const FilterBank& bank_;
    std::optional<Key> dither_;
    std::span<float> unwritten_;
    uint64_t frame_ = 0;
    std::unique_ptr<kiss_fftr_state, void (*)(void*)> transform_;
    std::vector<float> pending_, dithered_, tapered_, spectrum_, power_;
  };

 private:
  // The weights of one mel bin, which apply to the spectrum from `first` on.
  struct Triangle {
    int64_t first = 0;
    std::vector<float> weights;
  };

  void make_taper(bool povey, double scale);
  void make_triangles();

  int64_t rate_, bins_, window_, shift_, fft_size_;
  float dither_;
  std::vector<float> taper_;
  std::vector<Triangle> triangles_;
};

}  // namespace voxfit
