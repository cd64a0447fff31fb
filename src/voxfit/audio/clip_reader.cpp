#include "voxfit/audio/clip_reader.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "voxfit/audio/clip_header.h"
#include "voxfit/base/digest.h"
#include "voxfit/base/units.h"

namespace voxfit {
namespace {

constexpr int kBlockValues = 8192;
constexpr int64_t kLargestHeader = 32 * kMiB;

// Far above any real recording, yet low enough for the power spectrum to stay finite.
constexpr float kLoudestSample = 0x1p31F;

// A program that streams a WAV cannot go back to fill in the size, so it writes one near 2^31 or 2^32.
bool is_placeholder(int64_t bytes) {
  return bytes % (int64_t{1} << 31) >= 0x7fff0000 || bytes == int64_t{1} << 31;
}

ClipSource& source_at(void* source) { return *static_cast<ClipSource*>(source); }

}  // namespace

ClipReader::ClipReader(const Path& path, int32_t channel, int32_t pcm_rate) : file_(path), channel_(channel) {
  if (file_.size() == 0) throw AudioError("empty audio", path, "is empty (0 bytes). Replace the file.");
  if (is_headerless(file_)) {
    info_.samplerate = pcm_rate;
    info_.channels = 1;
    info_.format = SF_FORMAT_RAW | SF_FORMAT_PCM_16 | SF_ENDIAN_LITTLE;
  }
  open();
  if (wav_data_bytes() == 0) reopen_if_unfinished();
  if (rate() < kLowestRate || rate() > kHighestRate) {
    throw InputError(path.string(), ": states a rate of ", rate(), " Hz, but it must be from ", kLowestRate,
                     " to ", kHighestRate, " Hz. Repair the header, or resample the file.");
  }
  if (channel >= info_.channels) {
    throw AudioError("missing channel", path, "has ", info_.channels,
                     " channels, but the list asks for number ", channel + 1,
                     ", counting from 1. Correct the list.");
  }
  if ((info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG) mp3_.emplace(source_, rate(), info_.channels);
  block_.resize(kBlockValues);
}

uint64_t ClipReader::mark() const {
  constexpr int64_t kBytes = 2048;
  Key mark = Key{}.at(file_.size());
  const int64_t last = std::max<int64_t>(file_.size() - kBytes, 0);
  for (const int64_t start : {int64_t{0}, last / 2, last}) mark = digest(mark, file_.read(start, kBytes));
  return mark.bits | 1;
}

void ClipReader::open() {
  SF_VIRTUAL_IO calls{
      .get_filelen = [](void* source) { return source_at(source).size(); },
      .seek = [](sf_count_t offset, int whence,
                 void* source) { return source_at(source).seek(offset, whence); },
      .read = [](void* to, sf_count_t count, void* source) { return source_at(source).read(to, count); },
      .write = nullptr,
      .tell = [](void* source) { return source_at(source).position(); }};
  sound_.reset();
  source_.seek(0, SEEK_SET);
  source_.allow(kLargestHeader);
  sound_.reset(sf_open_virtual(&calls, SFM_READ, &info_, &source_));
  if (source_.exhausted()) {
    throw AudioError("audio over the limit", file_.path(), "has a header larger than the limit of ",
                     format_bytes(kLargestHeader), ". Remove its pictures and tags, or convert it again.");
  }
  if (!sound_) throw InputError(file_.path().string(), ": ", why_undecodable(file_));
  source_.allow(ClipSource::kAnyAmount);
}

// Zero unless the samples are stored uncompressed.
int64_t ClipReader::sample_bytes() const {
  switch (encoding()) {
    case SF_FORMAT_PCM_S8:
    case SF_FORMAT_PCM_U8:
    case SF_FORMAT_ULAW:
    case SF_FORMAT_ALAW:
      return 1;
    case SF_FORMAT_PCM_16:
      return 2;
    case SF_FORMAT_PCM_24:
      return 3;
    case SF_FORMAT_PCM_32:
    case SF_FORMAT_FLOAT:
      return 4;
    case SF_FORMAT_DOUBLE:
      return 8;
    default:
      return 0;
  }
}

// As the header of an uncompressed WAV states it; libsndfile's own count is cut to the file's size.
std::optional<int64_t> ClipReader::wav_data_bytes() const {
  const int container = info_.format & SF_FORMAT_TYPEMASK;
  if ((container != SF_FORMAT_WAV && container != SF_FORMAT_WAVEX) || sample_bytes() == 0) return {};
  SF_CHUNK_INFO chunk{.id = "data", .id_size = 4, .datalen = 0, .data = nullptr};
  const SF_CHUNK_ITERATOR* found = sf_get_chunk_iterator(sound_.get(), &chunk);
  if (found == nullptr || sf_get_chunk_size(found, &chunk) != SF_ERR_NO_ERROR) return {};
  return chunk.datalen;
}

// Some streaming writers leave the sizes at zero. Then the samples lie past the end that the RIFF header
// states.
void ClipReader::reopen_if_unfinished() {
  const std::string riff = file_.read(0, 8);
  if (info_.frames > 0 || riff.size() < 8 || !riff.starts_with("RIFF")) return;
  uint32_t riff_bytes = 0;
  std::memcpy(&riff_bytes, &riff[4], sizeof riff_bytes);
  sf_count_t start = source_.position();
  if (riff_bytes > start && !is_placeholder(riff_bytes)) return;
  info_.format = SF_FORMAT_RAW | SF_ENDIAN_LITTLE | encoding();
  open();
  sf_command(sound_.get(), SFC_SET_RAW_START_OFFSET, &start, sizeof start);
  sf_seek(sound_.get(), 0, SEEK_SET);
}

std::optional<int64_t> ClipReader::promised_samples() const {
  if (const auto bytes = wav_data_bytes(); bytes && *bytes > 0 && !is_placeholder(*bytes)) {
    return *bytes / (sample_bytes() * info_.channels);
  }
  const bool flac = (info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC;
  if (flac && info_.frames != SF_COUNT_MAX) return info_.frames;
  return {};
}

std::optional<int64_t> ClipReader::likely_samples() {
  if (mp3_) return mp3_->count_samples();
  if (const auto promised = promised_samples()) return promised;
  // A damaged page in an Ogg file shortens it without a trace at its end.
  return sample_bytes() > 0 && info_.frames != SF_COUNT_MAX ? std::optional(info_.frames) : std::nullopt;
}

bool ClipReader::holds_floats() const {
  return encoding() == SF_FORMAT_FLOAT || encoding() == SF_FORMAT_DOUBLE;
}

std::optional<int64_t> ClipReader::skip_toward(int64_t sample) {
  // An MP3 frame borrows bits from those before it.
  constexpr int64_t kMp3RunUp = 8192;
  // libsndfile lands in the wrong place in the last page of a Vorbis stream.
  constexpr int64_t kLongestVorbisPage = 255 * 4096;
  if (mp3_) {
    sample -= kMp3RunUp;
  } else if (encoding() == SF_FORMAT_VORBIS) {
    sample = std::min(sample, info_.frames - kLongestVorbisPage);
  } else if (sample_bytes() == 0 && encoding() != SF_FORMAT_OPUS) {
    return 0;
  }
  if (sample <= 0) return 0;
  const bool arrived = mp3_ ? mp3_->skip_to(sample) : sf_seek(sound_.get(), sample, SEEK_SET) == sample;
  return arrived ? std::optional(sample) : std::nullopt;
}

std::span<const float> ClipReader::next_block() {
  const int channels = info_.channels;
  float* samples = block_.data();
  const int64_t count = mp3_ ? mp3_->read(samples, kBlockValues / channels)
                             : sf_readf_float(sound_.get(), samples, kBlockValues / channels);
  if (channels > 1) {
    for (int64_t sample = 0; sample < count; ++sample) {
      const float* first = samples + sample * channels;
      samples[sample] = channel_ != kAllChannels
                            ? first[channel_]
                            : std::accumulate(first, first + channels, 0.0F) / static_cast<float>(channels);
    }
  }
  int unusable = 0;
#pragma omp simd reduction(| : unusable)
  for (int64_t sample = 0; sample < count; ++sample)
    unusable |= std::abs(samples[sample]) <= kLoudestSample ? 0 : 1;
  if (unusable != 0) {
    throw InputError(file_.path().string(),
                     ": holds samples that are not finite, or absurdly large. Replace the file.");
  }
  return {samples, static_cast<size_t>(count)};
}

}  // namespace voxfit
