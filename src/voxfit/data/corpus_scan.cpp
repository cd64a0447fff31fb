#include "voxfit/data/corpus_scan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>
#include <utility>
#include <vector>

#include "voxfit/base/digest.h"
#include "voxfit/base/error.h"
#include "voxfit/base/parallel.h"
#include "voxfit/base/text.h"
#include "voxfit/base/units.h"
#include "voxfit/data/audio_paths.h"

namespace voxfit {
namespace {

constexpr int64_t kBatchRowsPerThread = 256;
constexpr size_t kBatchBytes = kMiB;

// What is known of an audio file, which many rows may share.
struct Recording {
  std::string folder, path;
  int32_t channel = kAllChannels;
  Key stamp{};
  Measurement clip{};
  std::string fault{}, fault_kind{};

  void scan(ScanDepth depth, const CorpusOptions& options) {
    // Stamped before it is measured, so that a change in between shows the next time.
    const auto found = locate_file(folder, path);
    stamp = digest(digest(found.value_or(Key{}), folder), path);
    if (depth == ScanDepth::kStamp) return;
    try {
      clip = measure_file(Path(folder) / path, {channel, options.pcm_rate, options.decode_all});
    } catch (const AudioError& error) {
      fault = error.what();
      fault_kind = error.kind;
    } catch (const InputError& error) {
      fault = error.what();
      fault_kind = found ? "unreadable audio" : "missing audio";
    }
  }
};

Key stamp_of(const ManifestRow& row, Key stamp) {
  for (const std::string* part : {&row.file, &row.id, &row.text, &row.speaker, &row.fault})
    stamp = digest(stamp, *part);
  const Segment segment = row.segment.value_or(Segment{-1});
  for (const double number :
       {segment.start, segment.end.value_or(-1), row.speed, row.declared_seconds.value_or(-1)})
    stamp = stamp.at(std::bit_cast<uint64_t>(number));
  return stamp.at(row.line).at(row.channel).at(row.has_unread_times ? 1 : 0);
}

void cut_segment(const Segment& segment, ScannedRow& row) {
  // Kaldi's own allowance for times that were rounded up.
  constexpr double kMostOvershoot = 0.5;
  ClipLength& length = row.clip.length;
  const double end = segment.end.value_or(length.seconds());
  const auto sample_at = [&](double seconds) {
    return std::llround(std::clamp(seconds, 0.0, length.seconds()) * length.rate);
  };
  if (segment.start < 0 || end > length.seconds() + kMostOvershoot ||
      sample_at(end) <= sample_at(segment.start)) {
    row.refuse(kStraySegment, "the segment runs from ", segment.start, " to ", end, " s, but ",
               row.clip.path.string(), " runs from 0 to ", length.seconds(), " s. Correct the times.");
    return;
  }
  row.clip.offset = sample_at(segment.start);
  length.samples = sample_at(end) - row.clip.offset;
}

void note_doubts(ScannedRow& row, const Measurement& measured) {
  // Lists round their lengths, and MP3 decoders differ by a frame or two.
  constexpr double kSlackSeconds = 0.1;
  const double seconds = row.clip.length.seconds();
  const std::string& path = measured.path.native();
  if (!measured.doubt.empty()) {
    row.notice_kind = "audio that may be incomplete";
    row.notice = concat(path, ": ", measured.doubt);
  } else if (std::abs(row.declared_seconds.value_or(seconds) - seconds) <= kSlackSeconds) {
    return;
  } else if (row.has_unread_times) {
    row.notice_kind = "start and end not read";
    row.notice =
        concat("the row's start and end are ", *row.declared_seconds, " apart, but all ", seconds, " s of ",
               path, " are used. For a part of a file, use NeMo's offset or Kaldi's segments.");
  } else {
    row.notice_kind = "wrong declared length";
    row.notice = concat(path, " is listed as ", *row.declared_seconds, " s, but lasts ", seconds,
                        " s, which is used.");
  }
}

void complete(ScannedRow& row, const Recording& recording, CorpusOptions::Needs needs) {
  row.clip = static_cast<const Clip&>(recording.clip);
  row.fault = recording.fault;
  row.fault_kind = recording.fault_kind;
  if (row.fault.empty() && row.segment) cut_segment(*row.segment, row);
  if (!row.fault.empty()) return;
  row.clip.length.rate = static_cast<int32_t>(std::lround(row.clip.length.rate * row.speed));
  note_doubts(row, recording.clip);
  row.text = normalize_text(row.text);
  row.speaker = normalize_text(row.speaker);
  if (row.speaker.empty() && needs == CorpusOptions::Needs::kSpeaker)
    row.refuse("no speaker", "the speaker is empty. Fill it in, or remove the row.");
}

class Scanner {
 public:
  Scanner(const Path& manifest, const CorpusOptions& options, ScanDepth depth, int threads)
      : options_(options),
        depth_(depth),
        threads_(std::max(threads, 1)),
        prefix_(named_folder(manifest) / ""),
        reader_(open_manifest(manifest, options)) {}

  std::vector<ScannedRow> next_batch() {
    std::vector<ScannedRow> batch = read_batch();
    std::vector<const Recording*> recordings = scan_recordings(batch);
    for_each_in_parallel(std::ssize(batch), depth_ == ScanDepth::kMeasure ? threads_ : 1, [&](int64_t at) {
      const Recording* recording = recordings[at];
      batch[at].stamp = stamp_of(batch[at], recording != nullptr ? recording->stamp : Key{});
      if (recording != nullptr && depth_ == ScanDepth::kMeasure)
        complete(batch[at], *recording, options_.needs);
    });
    return batch;
  }

  double share_read() const { return std::clamp(reader_->share_read(), 0.0, 1.0); }

 private:
  std::vector<ScannedRow> read_batch() {
    std::vector<ScannedRow> batch;
    for (size_t bytes = 0; bytes < kBatchBytes && std::ssize(batch) < kBatchRowsPerThread * threads_;) {
      auto row = reader_->next();
      if (!row) break;
      if (row->file.starts_with(prefix_)) row->file.erase(0, prefix_.size());
      bytes +=
          sizeof(ScannedRow) + row->path.size() + row->text.size() + row->id.size() + row->speaker.size();
      batch.push_back({std::move(*row)});
    }
    return batch;
  }

  // For each row without a fault, its recording. Those of segments are kept for later batches, up to a limit,
  // as a long file can take seconds to measure and its segments need not be neighbours.
  std::vector<const Recording*> scan_recordings(const std::vector<ScannedRow>& batch) {
    constexpr size_t kMostKept = 16384;
    whole_.clear();
    if (segmented_.size() > kMostKept) segmented_.clear();
    std::vector<const Recording*> recordings(batch.size());
    std::vector<Recording*> unseen;
    for (size_t at = 0; at < batch.size(); ++at) {
      const ScannedRow& row = batch[at];
      if (!row.fault.empty()) continue;
      const auto [entry, is_new] =
          (row.segment ? segmented_ : whole_)
              .try_emplace(row.folder + '\0' + row.path + '\0' + std::to_string(row.channel));
      if (is_new) unseen.push_back(&(entry->second = {row.folder, row.path, row.channel}));
      recordings[at] = &entry->second;
    }
    for_each_in_parallel(std::ssize(unseen), threads_,
                         [&](int64_t at) { unseen[at]->scan(depth_, options_); });
    return recordings;
  }

  const CorpusOptions& options_;
  ScanDepth depth_;
  int threads_;
  std::string prefix_;
  std::unique_ptr<ManifestReader> reader_;
  std::unordered_map<std::string, Recording> whole_, segmented_;
};

}  // namespace

Path named_folder(const Path& manifest) {
  std::error_code unknown;
  return is_directory(manifest, unknown) ? manifest : manifest.parent_path();
}

Key scan_corpus(const Path& manifest, const CorpusOptions& options, ScanDepth depth, int threads,
                const std::function<void(std::span<const ScannedRow>, double)>& use) {
  Scanner scanner(manifest, options, depth, threads);
  Key stamps;
  for (auto batch = scanner.next_batch(); !batch.empty(); batch = scanner.next_batch()) {
    for (const ScannedRow& row : batch) stamps = stamps.at(row.stamp.bits);
    use(batch, scanner.share_read());
  }
  return stamps;
}

}  // namespace voxfit
