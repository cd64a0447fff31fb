#pragma once

#include <vector>

#include "voxfit/audio/clip.h"
#include "voxfit/base/random.h"

namespace voxfit {

// Random crops of recordings, and their corruption. Samples are at `rate`, with full scale at 1.

// Fills `samples` from a random place in the clip, played at `speed`, reading no more of it than that takes.
// Returns how many are the clip's; the rest are zeros.
int64_t read_crop(const Clip& clip, int64_t rate, double speed, Key key, std::span<float> samples);

// Both leave the peak at 1, and silence as it is.

// Adds a random crop of the noise, looped if it is too short, `snr` decibels below the signal.
void add_noise(std::span<float> samples, int64_t rate, const Clip& noise, double snr, Key key);

// Convolves with a room's impulse response, keeping the length.
void add_reverberation(std::span<float> samples, int64_t rate, const Clip& response);

// The most scratch that these take, for so many samples.
int64_t corruption_bytes(int64_t samples);

}  // namespace voxfit
