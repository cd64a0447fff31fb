#pragma once

#include <span>
#include <vector>

#include "voxfit/ops/kernels/softmax.h"

namespace voxfit {

// One utterance's labels. `choices` has, for each frame, the blank and then the `count` best other classes.
// A beam of 1 takes each frame's best class; a wider one sums over the alignments of each prefix.
std::vector<int32_t> ctc_search(std::span<const kernels::Choice> choices, int count, int beam);

// log p(labels) over all alignments. A class that a frame does not list is given the score of its last listed
// one.
double ctc_score(std::span<const kernels::Choice> choices, int count, const std::vector<int32_t>& labels);

}  // namespace voxfit
