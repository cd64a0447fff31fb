#include "voxfit/models/paraformer/transcript.h"

#include <algorithm>
#include <cmath>
#include <locale>
#include <numeric>

#include "voxfit/base/text.h"

namespace voxfit {

namespace {

enum class Script : uint8_t { kChinese, kLetters, kOther };

// Digits are written like Chinese, without spaces.
Script script_of(std::string_view token) {
  const std::vector<std::string_view> characters = split_characters(token);
  const auto is_chinese = [](std::string_view character) {
    return (character >= "一" && character <= "鿿") || std::isdigit(character[0], std::locale::classic()) ||
           character == "@";
  };
  const auto is_letter = [&](std::string_view character) {
    return character.size() > 1 ? !is_chinese(character)
                                : character == "'" || std::isalpha(character[0], std::locale::classic());
  };
  if (std::ranges::all_of(characters, is_chinese)) return Script::kChinese;
  return std::ranges::all_of(characters, is_letter) ? Script::kLetters : Script::kOther;
}

struct Word {
  TimedWord timed;
  bool space_after = false;

  bool is_one_letter() const {
    return timed.word.size() == 1 && std::isalpha(timed.word[0], std::locale::classic());
  }
};

std::vector<Word> words_of(const ParaformerTokens& vocabulary, std::span<const int32_t> ids,
                           const std::vector<TimedWord>* times) {
  std::vector<Word> words;
  std::string unfinished;
  int64_t start_ms = -1;  // of the pieces just before, if any
  for (size_t at = 0; at < ids.size(); ++at) {
    if (vocabulary.is_unknown(ids[at])) continue;
    TimedWord own = times ? (*times)[at] : TimedWord{};
    own.word = vocabulary.token(ids[at]);
    const bool goes_on = own.word.size() > kContinuationMark.size() && own.word.ends_with(kContinuationMark);
    const bool stands_alone = !goes_on && is_unspaced_script(own.word);
    if (!stands_alone && start_ms >= 0) own.start_ms = start_ms;
    if (goes_on) {
      unfinished += own.word.substr(0, own.word.size() - kContinuationMark.size());
      start_ms = own.start_ms;
      continue;
    }
    const Script script = !stands_alone && !unfinished.empty() ? Script::kLetters : script_of(own.word);
    if (script == Script::kChinese && start_ms < 0 && !words.empty()) words.back().space_after = false;
    if (script == Script::kLetters) own.word.insert(0, std::exchange(unfinished, ""));
    words.push_back({std::move(own), script == Script::kLetters});
    start_ms = -1;
  }
  return words;
}

std::vector<Word> with_abbreviations(const std::vector<Word>& words) {
  std::vector<Word> joined;
  for (size_t at = 0; at < words.size(); ++at) {
    if (at == 0 || !words[at].is_one_letter() || !words[at - 1].is_one_letter()) {
      joined.push_back(words[at]);
      continue;
    }
    Word& last = joined.back();
    last.timed.word += words[at].timed.word;
    for (char& letter : last.timed.word) letter = std::toupper(letter, std::locale::classic());
    last.timed.end_ms = words[at].timed.end_ms;
    last.space_after = words[at].space_after;
  }
  return joined;
}

}  // namespace

std::vector<TimedWord> token_times(std::span<const double> weights, int64_t count, double frame_seconds) {
  // In frames: the head fires so late; a longer token is followed by silence; and so is a last one this far
  // from the end.
  constexpr double kDelay = 1.5;
  constexpr double kLongestToken = 12;
  constexpr double kShortestSilence = 5;
  constexpr double kThreshold = 1 - 1e-4;

  // The head fires as each token begins, and once more at the end.
  const auto frames = static_cast<double>(weights.size());
  const double stretch = static_cast<double>(count + 1) / std::reduce(weights.begin(), weights.end());
  std::vector<double> fires;
  double held = 0;
  for (size_t frame = 0; frame < weights.size(); ++frame) {
    held += stretch * weights[frame];
    if (held < kThreshold) continue;
    held -= kThreshold;
    fires.push_back(static_cast<double>(frame) - kDelay);
  }
  fires.resize(count + 1, frames - 1 - kDelay);

  const auto in_ms = [&](double frame) { return std::llround(std::max(frame, 0.0) * frame_seconds * 1000); };
  std::vector<TimedWord> times(count);
  for (int64_t token = 0; token < count; ++token) {
    double end = std::min(fires[token + 1], fires[token] + kLongestToken);
    if (token + 1 == count && end == fires[count])
      end = frames - end > kShortestSilence ? (frames + end) / 2 : frames;
    times[token] = {"", in_ms(fires[token]), in_ms(end)};
  }
  return times;
}

Output transcript_of(const ParaformerTokens& vocabulary, std::span<const int32_t> ids,
                     const std::vector<TimedWord>* times) {
  Output output;
  if (times) output.words.emplace();
  const std::vector<Word> words = words_of(vocabulary, ids, times);
  for (const Word& word : vocabulary.has_dictionary() ? with_abbreviations(words) : words) {
    output.text += word.timed.word + (times || word.space_after ? " " : "");
    if (times) output.words->push_back(word.timed);
  }
  // FunASR's spacing suits the texts that its dictionaries cut up. Others are spelled as they were learned.
  output.text = vocabulary.has_dictionary() ? normalize_text(output.text) : vocabulary.decode(ids);
  return output;
}

}  // namespace voxfit
