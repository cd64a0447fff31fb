#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "voxfit/data/line_reader.h"
#include "voxfit/data/manifest.h"

namespace voxfit {

// A line of one of Kaldi's lists: an id, white space, and the rest.
struct KeyedLine {
  explicit KeyedLine(const Line& line);

  int64_t number;
  std::string id;  // composed (NFC)
  std::string value;
};

// Such a list, for looking up by id. Memory holds 16 bytes a line; the lines wait in the cache folder.
class KeyedList {
 public:
  KeyedList(const Path& path, const std::string& encoding);

  const std::string& path() const { return path_; }
  std::string name() const { return Path(path_).filename(); }

  // The lines in order, once.
  std::optional<KeyedLine> next();
  double share_read() const { return lines_.share_read(); }

  // How many lines have this id, and the first of them.
  size_t count(const std::string& id) const { return entries_of(id).size(); }
  Line first(const std::string& id);

  // The fault of a line whose id an earlier line has.
  std::optional<ManifestRow> repetition(const KeyedLine& line);

 private:
  struct Entry {
    uint64_t id_digest;
    int64_t offset;
    auto operator<=>(const Entry&) const = default;
  };

  std::span<const Entry> entries_of(const std::string& id) const;
  std::string_view stored(int64_t offset, int64_t count);

  std::string path_;
  LineReader lines_;
  std::vector<Entry> entries_;  // sorted
  std::optional<InputFile> store_;
  std::string block_;  // lists are mostly in the same order, so one read serves many lines
  int64_t block_offset_ = 0;
};

}  // namespace voxfit
