#include "voxfit/data/keyed_list.h"

#include <algorithm>
#include <cstring>

#include "voxfit/base/digest.h"
#include "voxfit/base/text.h"

namespace voxfit {
namespace {

// Precedes each stored value.
struct StoredLine {
  int64_t number;
  int64_t bytes;
};

}  // namespace

KeyedLine::KeyedLine(const Line& line) : number(line.number) {
  const auto [word, rest] = split_first_word(line.text);
  id = compose(word);
  value = rest;
}

KeyedList::KeyedList(const Path& path, const std::string& encoding) : path_(path), lines_(path, encoding) {
  AtomicFile store(cache_folder() / "list");  // never committed, so it goes once store_ is closed
  std::string pending;
  int64_t offset = 0;
  LineReader lines(path, encoding);
  while (const auto line = lines.next_filled()) {
    const KeyedLine keyed(*line);
    if (keyed.id.empty()) continue;
    const StoredLine header{keyed.number, std::ssize(keyed.value)};
    entries_.push_back({digest({}, keyed.id).bits, offset});
    pending.append(reinterpret_cast<const char*>(&header), sizeof header).append(keyed.value);
    offset += int64_t{sizeof header} + header.bytes;
    if (std::ssize(pending) >= 64 * kKiB) store.write(std::exchange(pending, {}));
  }
  store.write(pending);
  store_.emplace(store.temporary());
  std::ranges::sort(entries_);
}

std::optional<KeyedLine> KeyedList::next() {
  while (const auto line = lines_.next_filled()) {
    if (KeyedLine keyed(*line); !keyed.id.empty()) return keyed;
  }
  return {};
}

std::span<const KeyedList::Entry> KeyedList::entries_of(const std::string& id) const {
  return std::ranges::equal_range(entries_, digest({}, id).bits, {}, &Entry::id_digest);
}

std::string_view KeyedList::stored(int64_t offset, int64_t count) {
  if (offset < block_offset_ || offset + count > block_offset_ + std::ssize(block_)) {
    block_ = store_->read(offset, std::max(count, 4 * kKiB));
    block_offset_ = offset;
  }
  return std::string_view(block_).substr(offset - block_offset_, count);
}

Line KeyedList::first(const std::string& id) {
  const auto entries = entries_of(id);
  if (entries.empty()) throw InputError(path_, ": changed while it was being read. Run again.");
  StoredLine header{};
  stored(entries.front().offset, sizeof header).copy(reinterpret_cast<char*>(&header), sizeof header);
  return {header.number, std::string(stored(entries.front().offset + int64_t{sizeof header}, header.bytes))};
}

std::optional<ManifestRow> KeyedList::repetition(const KeyedLine& line) {
  if (count(line.id) == 1) return {};
  const int64_t first_line = first(line.id).number;
  if (first_line == line.number) return {};
  return ManifestRow{path_, line.number}.refuse(kRepeatedId, "the id ", excerpt(line.id), " is also on line ",
                                                first_line, ", so neither can be used. Keep one of them.");
}

}  // namespace voxfit
