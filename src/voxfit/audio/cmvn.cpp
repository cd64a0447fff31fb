#include "voxfit/audio/cmvn.h"

#include <iomanip>
#include <sstream>

#include "voxfit/base/error.h"
#include "voxfit/base/units.h"

namespace voxfit {

Cmvn Cmvn::read(const Path& file, int64_t width) {
  constexpr int64_t kLargestFile = 16 * kMiB;
  const std::string content = InputFile(file).read(0, kLargestFile);
  const auto vector_after = [&](std::string_view tag) {
    const size_t open = content.find('[', content.find(tag));
    const size_t close = content.find(']', open);
    std::istringstream words(close == std::string::npos ? "" : content.substr(open + 1, close - open - 1));
    std::vector<float> values;
    for (std::string word; words >> word;) {
      const std::optional<double> value = parse_number(word);
      if (!value)
        throw InputError(file.string(), ": has something that is not a number after ", tag,
                         ". Restore the file.");
      values.push_back(static_cast<float>(*value));
    }
    if (std::ssize(values) != width) {
      throw InputError(file.string(), ": has ", values.size(), " values after ", tag,
                       ", but a row of features has ", width,
                       ". Use the am.mvn that belongs to this model, or features.cmvn=learn.");
    }
    return values;
  };
  return {vector_after("<AddShift>"), vector_after("<Rescale>")};
}

std::string Cmvn::text() const {
  const std::string sizes = concat(" ", shifts.size(), " ", shifts.size(), "\n");
  const auto component = [&](std::string_view tag, const std::vector<float>& values) {
    std::string listed;
    for (const float value : values) listed += concat(std::setprecision(9), value, " ");
    return concat(tag, sizes, "<LearnRateCoef> 0 [ ", listed, "]\n");
  };
  return concat("<Nnet>\n<Splice>", sizes, "[ 0 ]\n", component("<AddShift>", shifts),
                component("<Rescale>", scales), "</Nnet>\n");
}

void Cmvn::apply(std::span<float> features) const {
  for (size_t start = 0; start < features.size(); start += shifts.size()) {
#pragma omp simd
    for (size_t at = 0; at < shifts.size(); ++at)
      features[start + at] = (features[start + at] + shifts[at]) * scales[at];
  }
}

}  // namespace voxfit
