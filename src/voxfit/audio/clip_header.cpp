#include "voxfit/audio/clip_header.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/base/units.h"

namespace voxfit {
namespace {

constexpr int64_t kHeadBytes = 1024;
constexpr size_t kNowhere = std::string_view::npos;

// Bytes past the end count as zeros.
uint64_t big_endian(std::string_view bytes, size_t at, size_t count) {
  uint64_t number = 0;
  for (size_t place = at; place < at + count; ++place)
    number = number << 8 | (place < bytes.size() ? static_cast<uint8_t>(bytes[place]) : 0);
  return number;
}

uint64_t little_endian(std::string_view bytes, size_t at, size_t count) {
  return __builtin_bswap64(big_endian(bytes, at, count)) >> (64 - 8 * count);
}

// What a file with this head is, if it is a known thing that cannot be decoded.
std::string undecodable_kind(std::string_view head) {
  if (head.starts_with("fLaC")) {
    const uint64_t bits = (big_endian(head, 20, 2) >> 4 & 31) + 1;
    if (head.size() > 22 && bits != 8 && bits != 16 && bits != 24)
      return concat("FLAC with ", bits, "-bit samples");
  }
  if (const size_t format = head.find("fmt "); head.starts_with("RIFF") && format != kNowhere) {
    const uint64_t bits = little_endian(head, format + 22, 2);
    if (bits > 32 && little_endian(head, format + 8, 2) != 3)
      return concat("WAV with ", bits, "-bit integers");
  }
  if (head.starts_with("NIST") && head.find("shorten") != kNowhere) return "SPHERE compressed with Shorten";
  if (head.find("ftyp") == 4 || (big_endian(head, 0, 2) & 0xfff6) == 0xfff0) return "AAC or MP4";
  if (head.starts_with("\x1a\x45\xdf\xa3")) return "WebM or Matroska";
  if (head.starts_with("\x30\x26\xb2\x75")) return "Windows Media";
  if (head.starts_with("#!AMR")) return "AMR";
  return "";
}

// A page is "OggS", a version, flags, 8 bytes of position, 4 that name the stream, 8 more, a count of parts,
// their sizes, and the parts.
std::string why_ogg_is_incomplete(const InputFile& file, std::string_view head) {
  constexpr int64_t kLongestPage = 27 + 255 + 255 * 255;
  constexpr uint64_t kLastPageFlag = 4;
  const std::string tail = file.read(std::max<int64_t>(file.size() - kLongestPage, 0), kLongestPage);
  const size_t page = tail.rfind(std::string_view("OggS\0", 5));
  if (page == kNowhere) return "";
  if (big_endian(tail, page + 14, 4) != big_endian(head, 14, 4))
    return "holds several Ogg streams, of which only the first is read. Convert it to FLAC.";
  const size_t parts = big_endian(tail, page + 26, 1);
  size_t end = page + 27 + parts;
  for (size_t part = 0; part < parts; ++part) end += big_endian(tail, page + 27 + part, 1);
  const bool whole = end <= tail.size() && (big_endian(tail, page + 5, 1) & kLastPageFlag) != 0;
  return whole ? "" : "lacks the page that ends an Ogg stream, so it may be cut short. Copy it again.";
}

// The size that an MP3's Xing tag gives it, counted from the end of any ID3 tag; zero if there is none.
uint64_t stated_mp3_bytes(const InputFile& file, std::string head) {
  constexpr size_t kLatestTag = 40;
  if (head.starts_with("ID3")) {
    uint64_t tag_bytes = 0;
    for (size_t at = 6; at < 10; ++at) tag_bytes = tag_bytes << 7 | (big_endian(head, at, 1) & 127);
    head = file.read(static_cast<int64_t>(tag_bytes) + 10, kHeadBytes);
  }
  const size_t tag = std::min(head.find("Xing"), head.find("Info"));
  const bool has_sizes =
      big_endian(head, 0, 1) == 0xff && tag <= kLatestTag && (big_endian(head, tag + 4, 4) & 3) == 3;
  return has_sizes ? big_endian(head, tag + 12, 4) : 0;
}

}  // namespace

std::string why_undecodable(const InputFile& file) {
  const std::string head = file.read(0, kHeadBytes);
  if (head.starts_with("version https://git-lfs"))
    return "is a Git LFS pointer, not the audio. Run git lfs pull.";
  if (const std::string kind = undecodable_kind(head); !kind.empty())
    return concat("is ", kind, ", which cannot be decoded. Convert it: ffmpeg -i FILE NEW.flac");
  return "is not audio in a known format, or its header is damaged. Convert it to WAV, FLAC, MP3, Ogg or "
         "Opus.";
}

std::string why_incomplete(const InputFile& file, int64_t samples) {
  const std::string head = file.read(0, kHeadBytes);
  if (head.starts_with("OggS")) return why_ogg_is_incomplete(file, head);
  bool cut = false;
  if (constexpr std::string_view kCount = "sample_count -i "; head.starts_with("NIST")) {
    const size_t count = head.find(kCount);
    cut = count != kNowhere && parse_quantity(head.substr(count + kCount.size())).value_or(Quantity{}).value >
                                   static_cast<double>(samples);
  } else {
    const uint64_t stated = head.starts_with("FORM")   ? big_endian(head, 4, 4)
                            : head.starts_with("RF64") ? little_endian(head, 20, 8)
                                                       : stated_mp3_bytes(file, head);
    cut = std::cmp_greater(stated, file.size());
  }
  return cut ? "is shorter than its header states, so it may be cut short. Copy it again." : "";
}

bool is_headerless(const InputFile& file) {
  const std::string extension = lower_case(file.path().extension().string());
  if (extension != ".pcm" && extension != ".raw") return false;
  const std::string start = file.read(0, 4);
  return std::ranges::none_of(
      std::array{"RIFF", "RIFX", "RF64", "FORM", "NIST", "fLaC", "OggS", "caff", ".snd"},
      [&](const char* magic) { return start == magic; });
}

}  // namespace voxfit
