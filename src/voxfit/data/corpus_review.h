#pragma once

#include <cstdint>

#include "voxfit/data/index.h"

namespace voxfit {

// What only a look at a whole corpus shows.

int64_t count_speakers(const Index& index);

// A notice for each example whose id an earlier one has, unless they are different parts of one file.
void list_repeated_ids(const Index& index, const FaultSink& sink);

// A notice for each validation example with samples that training has too: in the same file, or in a copy of
// it.
void list_shared_audio(const Index& training, const Index& validation, const FaultSink& sink);

}  // namespace voxfit
