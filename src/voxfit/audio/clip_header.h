#pragma once

#include <cstdint>
#include <string>

#include "voxfit/base/files.h"

namespace voxfit {

// What libsndfile does not tell, read from a file's first and last bytes. Each result follows the path in a
// message.

// Why it refused the file. It keeps one reason for all threads, so it cannot be asked.
std::string why_undecodable(const InputFile& file);

// Why the `samples` that a file gave may not be the whole recording; empty if nothing suggests that.
std::string why_incomplete(const InputFile& file, int64_t samples);

// For a file named .pcm or .raw. libsndfile takes many a first sample for the start of an MP3 frame.
bool is_headerless(const InputFile& file);

}  // namespace voxfit
