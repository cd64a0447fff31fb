#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace voxfit {

// All text is UTF-8.

// Composed form (NFC), every run of Unicode white space as one space, none at either end.
// Throws an InputError for invalid UTF-8.
std::string normalize_text(std::string_view text);

// Of normalised text; the views point into it.
std::vector<std::string_view> split_words(std::string_view text);
std::vector<std::string_view> split_characters(std::string_view text);  // code points, spaces included

}  // namespace voxfit
