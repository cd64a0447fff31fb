#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace voxfit {

// All text is UTF-8.

bool is_utf8(std::string_view bytes);

// Unicode's composed (NFC) and decomposed (NFD) forms. Both throw an InputError for invalid UTF-8.
std::string compose(std::string_view text);
std::string decompose(std::string_view text);

// Composed form (NFC), every run of Unicode white space as one space, none at either end.
// Throws an InputError for invalid UTF-8.
std::string normalize_text(std::string_view text);

// Of normalised text; the views point into it.
std::vector<std::string_view> split_words(std::string_view text);
std::vector<std::string_view> split_characters(std::string_view text);  // code points, spaces included

// What stands before the first white space, and what follows it, each without white space at its ends.
std::pair<std::string_view, std::string_view> split_first_word(std::string_view text);

// Whether a character is Chinese or Japanese, which are written without spaces.
bool is_unspaced_script(std::string_view character);

// For names and numbers: these two know ASCII only.
std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

// For a message: in quotes, with tabs made visible, and cut if it is long.
std::string excerpt(std::string_view text);

}  // namespace voxfit
