#pragma once

#include <span>
#include <string>
#include <vector>

#include "voxfit/base/files.h"

namespace voxfit {

// Normalisation by the statistics of a whole corpus: (value + shift) * scale.
struct Cmvn {
  std::vector<float> shifts, scales;

  // From and to the text of a Kaldi network, as in FunASR's am.mvn.
  static Cmvn read(const Path& file, int64_t width);
  std::string text() const;

  void apply(std::span<float> features) const;
};

}  // namespace voxfit
