#pragma once

#include <span>

#include "voxfit/models/paraformer/tokens.h"
#include "voxfit/task/task.h"

namespace voxfit {

// From a Paraformer's tokens to text and times, by the rules of FunASR's output.

// When each of `count` tokens is said, from the timing head's weights for frames of `frame_seconds`.
std::vector<TimedWord> token_times(std::span<const double> weights, int64_t count, double frame_seconds);

// Joins pieces into words, and single letters into abbreviations. `times` has each token's, or is null; with
// them, there is a space between all words, Chinese characters too.
Output transcript_of(const ParaformerTokens& vocabulary, std::span<const int32_t> ids,
                     const std::vector<TimedWord>* times);

}  // namespace voxfit
