#include "voxfit/base/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "voxfit/base/error.h"

namespace voxfit {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

// Removes the first character of `text` and returns its code point, or -1 for an invalid byte.
int32_t take_code_point(std::string_view& text) {
  int32_t code = static_cast<unsigned char>(text.front());
  const utf8proc_ssize_t length = code < 0x80 ? 1 : utf8proc_iterate(bytes_of(text), std::ssize(text), &code);
  text.remove_prefix(length > 0 ? length : 1);
  return length > 0 ? code : -1;
}

bool is_white_space(int32_t code) {
  if (code <= 0x85) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const auto category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

std::string to_form(std::string_view text, utf8proc_option_t form) {
  if (is_ascii(text)) return std::string(text);
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t length = utf8proc_map(bytes_of(text), std::ssize(text), &mapped, form);
  const std::unique_ptr<void, decltype(&std::free)> owner(mapped, &std::free);
  if (length < 0) throw InputError("The text is not valid UTF-8. Save it as UTF-8.");
  return {mapped, mapped + length};
}

}  // namespace

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    if (take_code_point(bytes) < 0) return false;
  }
  return true;
}

std::string compose(std::string_view text) { return to_form(text, UTF8PROC_COMPOSE); }
std::string decompose(std::string_view text) { return to_form(text, UTF8PROC_DECOMPOSE); }

std::string normalize_text(std::string_view text) {
  const std::string composed = compose(text);
  std::string normal;
  normal.reserve(composed.size());
  for (std::string_view rest = composed; !rest.empty();) {
    const char* start = rest.data();
    if (!is_white_space(take_code_point(rest))) {
      normal.append(start, rest.data());
    } else if (!normal.empty() && normal.back() != ' ') {
      normal += ' ';
    }
  }
  if (normal.ends_with(' ')) normal.pop_back();
  return normal;
}

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(' ', start), text.size());
    if (end > start) words.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

std::vector<std::string_view> split_characters(std::string_view text) {
  std::vector<std::string_view> characters;
  while (!text.empty()) {
    const char* start = text.data();
    take_code_point(text);
    characters.emplace_back(start, text.data());
  }
  return characters;
}

std::pair<std::string_view, std::string_view> split_first_word(std::string_view text) {
  const auto take_while = [&](bool spaces) {
    const char* start = text.data();
    for (std::string_view rest = text; !rest.empty() && is_white_space(take_code_point(rest)) == spaces;)
      text = rest;
    return std::string_view(start, text.data());
  };
  take_while(true);
  const std::string_view word = take_while(false);
  take_while(true);
  return {word, trim(text)};
}

bool is_unspaced_script(std::string_view character) {
  const int32_t code = character.empty() ? -1 : take_code_point(character);
  return (code >= 0x3001 && code <= 0x30ff) ||  // CJK punctuation and kana
         (code >= 0x3400 && code <= 0x9fff) || (code >= 0x20000 && code <= 0x3ffff);  // ideographs
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string excerpt(std::string_view text) {
  constexpr int kMostCharacters = 80;
  std::string shown = "\"";
  for (int count = 0; count < kMostCharacters && !text.empty(); ++count) {
    const char* start = text.data();
    const int32_t code = take_code_point(text);
    shown += code == '\t' ? "\\t" : code < ' ' ? "?" : std::string(start, text.data());
  }
  return shown + (text.empty() ? "\"" : "...\"");
}

}  // namespace voxfit
