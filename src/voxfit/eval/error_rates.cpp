#include "voxfit/eval/error_rates.h"

#include <nlohmann/json.hpp>

#include "voxfit/base/edit_distance.h"
#include "voxfit/base/text.h"

namespace voxfit {

void ErrorRates::add(int64_t example, const Output& output) {
  const auto plain = [&](const std::string& text) {
    return normalize_text(ignore_case_ ? lower_case(text) : text);
  };
  const std::string wanted = plain(dataset_.reference(example));
  const std::string found = plain(output.text);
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

void ErrorRates::finish(Json& scores) {
  const auto rate = [](Count count) {
    return static_cast<double>(count.edits) / static_cast<double>(std::max<int64_t>(count.units, 1));
  };
  scores.update({{"wer", rate(words_)}, {"cer", rate(characters_)}});
}

}  // namespace voxfit
