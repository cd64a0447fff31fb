#include "voxfit/eval/error_rates.h"

#include "voxfit/base/edit_distance.h"
#include "voxfit/base/text.h"

namespace voxfit {

void ErrorRates::add(const std::string& reference, const std::string& output) {
  const std::string wanted = normalize_text(reference);
  const std::string found = normalize_text(output);
  const auto tally = [&](Count& count, auto split) {
    const std::vector<std::string_view> units = split(wanted);
    count.edits += edit_distance(units, split(found));
    count.units += std::ssize(units);
  };
  tally(words_, split_words);
  tally(characters_, [](std::string_view text) {
    std::vector<std::string_view> characters = split_characters(text);
    std::erase(characters, " ");
    return characters;
  });
}

std::map<std::string, double> ErrorRates::rates() const {
  const auto rate = [](Count count) {
    return static_cast<double>(count.edits) / static_cast<double>(std::max<int64_t>(count.units, 1));
  };
  return {{"wer", rate(words_)}, {"cer", rate(characters_)}};
}

}  // namespace voxfit
