#include "voxfit/data/index.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "voxfit/base/digest.h"
#include "voxfit/base/error.h"
#include "voxfit/data/audio_paths.h"
#include "voxfit/data/cache_table.h"
#include "voxfit/data/corpus_scan.h"

namespace voxfit {
namespace {

// Its payload is a ClipPlace, then the ExampleParts.
struct ExampleRecord {
  int64_t samples;
  int32_t rate;
  uint32_t line;
};

struct ClipPlace {
  int64_t offset;
  int64_t channel;
  uint64_t mark;
};

enum ExamplePart : uint8_t { kFile, kPath, kId, kSpeaker, kText };

// Its payload is the file, the kind and the message.
struct FaultRecord {
  int64_t line;
};

// Each part follows its size.
std::string packed(std::initializer_list<std::string_view> parts) {
  std::string bytes;
  for (const std::string_view part : parts) {
    const auto size = static_cast<uint32_t>(part.size());
    bytes.append(reinterpret_cast<const char*>(&size), sizeof size).append(part);
  }
  return bytes;
}

std::string unpacked(std::string_view bytes, int part) {
  for (uint32_t size = 0;; bytes.remove_prefix(size)) {
    bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&size), sizeof size));
    if (part-- == 0) return std::string(bytes.substr(0, size));
  }
}

void add_example(CacheTable::Writer& writer, const ScannedRow& row) {
  const Clip& clip = row.clip;
  const ClipPlace place{clip.offset, clip.channel, clip.mark};
  writer.add(ExampleRecord{clip.length.samples, clip.length.rate, static_cast<uint32_t>(row.line)},
             std::string(reinterpret_cast<const char*>(&place), sizeof place) +
                 packed({row.file, clip.path.native(), row.id, row.speaker, row.text}));
}

// Released runs store the result, so for whole files and their texts it must never change.
Key fold_content(Key content, const ScannedRow& row, CorpusOptions::Needs needs) {
  content = digest(content.at(row.clip.length.samples).at(row.clip.length.rate), row.text);
  if (row.clip.offset != 0 || row.clip.channel != kAllChannels)
    content = content.at(row.clip.offset).at(row.clip.channel);
  return needs == CorpusOptions::Needs::kSpeaker ? digest(content, row.speaker) : content;
}

}  // namespace

struct Index::State {
  State(const Path& path, CorpusOptions corpus_options)
      : manifest(path.string()), options(std::move(corpus_options)), folder(named_folder(path)) {
    std::error_code unknown;
    const Path place = is_directory(path, unknown) ? canonical(path) : folder_of(path) / path.filename();
    const Key name = digest({}, place.string())
                         .at(static_cast<uint64_t>(options.needs))
                         .at(options.pcm_rate)
                         .at(options.decode_all ? 1 : 0);
    examples_path = cache_path(name, ".examples");
    faults_path = cache_path(name, ".faults");
    notices_path = cache_path(name, ".notices");
  }

  bool load_if_current(int threads, const IndexProgress& progress) {
    examples = CacheTable::open(examples_path);
    faults = CacheTable::open(faults_path);
    notices = CacheTable::open(notices_path);
    const auto matches = [&](const auto& table) {
      return table && table->summary().source == examples->summary().source;
    };
    if (!examples || !matches(faults) || !matches(notices)) return false;
    const Key stamps = scan_corpus(manifest, options, ScanDepth::kStamp, threads,
                                   [&](std::span<const ScannedRow>, double share) {
                                     if (progress) progress({0, share});
                                   });
    return stamps.bits == examples->summary().source;
  }

  void build(int threads, const IndexProgress& progress) {
    CacheTable::Writer example_writer(examples_path);
    CacheTable::Writer fault_writer(faults_path);
    CacheTable::Writer notice_writer(notices_path);
    Key content;
    int64_t rows = 0;
    const Key stamps = scan_corpus(
        manifest, options, ScanDepth::kMeasure, threads,
        [&](std::span<const ScannedRow> batch, double share) {
          for (const ScannedRow& row : batch) {
            if (!row.fault.empty()) {
              fault_writer.add(FaultRecord{row.line}, packed({row.file, row.fault_kind, row.fault}));
              continue;
            }
            if (!row.notice.empty())
              notice_writer.add(FaultRecord{row.line}, packed({row.file, row.notice_kind, row.notice}));
            add_example(example_writer, row);
            content = fold_content(content, row, options.needs);
          }
          rows += std::ssize(batch);
          if (progress) progress({rows, share});
        });
    if (rows == 0) throw InputError(manifest, ": has no rows. List at least one audio file.");
    examples = example_writer.finish({stamps.bits, content.bits});
    faults = fault_writer.finish({stamps.bits});
    notices = notice_writer.finish({stamps.bits});
  }

  void list(const CacheTable& table, const FaultSink& sink) const {
    for (int64_t entry = 0; entry < table.size(); ++entry) {
      const std::string payload = table.payload(entry);
      sink({folder / unpacked(payload, 0), table.record<FaultRecord>(entry).line, unpacked(payload, 2),
            unpacked(payload, 1), examples->size() > 0});
    }
  }

  std::string part(int64_t example, ExamplePart part) const {
    return unpacked(std::string_view(examples->payload(example)).substr(sizeof(ClipPlace)), part);
  }

  std::string manifest;
  CorpusOptions options;
  Path folder, examples_path, faults_path, notices_path;
  std::unique_ptr<const CacheTable> examples, faults, notices;
  mutable std::once_flag faults_read;
  mutable std::vector<Fault> fault_list;
};

Index Index::open(const Path& manifest, int threads, const IndexProgress& progress,
                  const CorpusOptions& options) {
  if (std::error_code unknown; !is_directory(manifest, unknown)) const InputFile must_exist(manifest);
  const auto state = std::make_shared<State>(manifest, options);
  if (!state->load_if_current(threads, progress)) state->build(threads, progress);
  Index index;
  index.state_ = state;
  index.fingerprint_ = state->examples->summary().content;
  index.add_up_seconds();
  return index;
}

Index Index::without(std::vector<int64_t> examples) const {
  if (examples.empty()) return *this;
  require(gaps_.empty(), "Examples can be left out only once");
  Index rest = *this;
  for (size_t gap = 0; gap < examples.size(); ++gap) {
    rest.fingerprint_ = Key{rest.fingerprint_}.at(examples[gap]).bits;
    examples[gap] -= static_cast<int64_t>(gap);
  }
  rest.gaps_ = std::move(examples);
  rest.add_up_seconds();
  return rest;
}

int64_t Index::row_of(int64_t example) const {
  return example + (std::ranges::upper_bound(gaps_, example) - gaps_.begin());
}

void Index::add_up_seconds() {
  seconds_ = 0;
  for (int64_t example = 0; example < size(); ++example) seconds_ += length(example).seconds();
}

const std::vector<Fault>& Index::faults() const {
  std::call_once(state_->faults_read,
                 [&] { list_faults([&](const Fault& fault) { state_->fault_list.push_back(fault); }); });
  return state_->fault_list;
}

void Index::list_faults(const FaultSink& sink) const { state_->list(*state_->faults, sink); }
void Index::list_notices(const FaultSink& sink) const { state_->list(*state_->notices, sink); }

int64_t Index::fault_count() const { return state_->faults->size(); }
const std::string& Index::manifest() const { return state_->manifest; }
int64_t Index::size() const { return state_->examples->size() - std::ssize(gaps_); }
double Index::seconds() const { return seconds_; }
uint64_t Index::fingerprint() const { return fingerprint_; }
int64_t Index::line(int64_t example) const {
  return state_->examples->record<ExampleRecord>(row_of(example)).line;
}
Path Index::audio_path(int64_t example) const { return state_->part(row_of(example), kPath); }
std::string Index::id(int64_t example) const { return state_->part(row_of(example), kId); }
std::string Index::text(int64_t example) const { return state_->part(row_of(example), kText); }
std::string Index::speaker(int64_t example) const { return state_->part(row_of(example), kSpeaker); }

ClipLength Index::length(int64_t example) const {
  const auto record = state_->examples->record<ExampleRecord>(row_of(example));
  return {record.samples, record.rate};
}

Clip Index::clip(int64_t example) const {
  const std::string payload = state_->examples->payload(row_of(example));
  ClipPlace place{};
  payload.copy(reinterpret_cast<char*>(&place), sizeof place);
  return {unpacked(std::string_view(payload).substr(sizeof place), kPath), length(example), place.offset,
          static_cast<int32_t>(place.channel), place.mark};
}

Fault Index::fault(int64_t example, std::string message, std::string kind) const {
  return {state_->folder / state_->part(row_of(example), kFile),
          line(example),
          std::move(message),
          std::move(kind),
          true,
          example};
}

}  // namespace voxfit
