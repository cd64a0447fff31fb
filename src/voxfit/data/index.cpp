#include "voxfit/data/index.h"

#include <mutex>

#include "voxfit/base/digest.h"
#include "voxfit/base/error.h"
#include "voxfit/data/cache_table.h"
#include "voxfit/data/corpus_scan.h"

namespace voxfit {
namespace {

// Its payload is the path, a zero byte and the text.
struct ExampleRecord {
  int64_t samples;
  int32_t rate;
  uint32_t line;
};

// Its payload is the message.
struct FaultRecord {
  int64_t line;
};

}  // namespace

struct Index::State {
  explicit State(const Path& path) : manifest(path.string()), folder(audio_folder(path)) {
    const Key name = digest({}, (folder / path.filename()).string());
    examples_path = cache_path(name, ".examples");
    faults_path = cache_path(name, ".faults");
  }

  bool load_if_current(int threads, const IndexProgress& progress) {
    examples = CacheTable::open(examples_path);
    faults = CacheTable::open(faults_path);
    if (!examples || !faults || examples->summary().source != faults->summary().source) return false;
    const Key stamps = scan_corpus(manifest, ScanDepth::kStamp, threads, [&](std::span<const ScannedRow>) {
      if (progress) progress(0);
    });
    return stamps.bits == examples->summary().source;
  }

  void build(int threads, const IndexProgress& progress) {
    CacheTable::Writer example_writer(examples_path);
    CacheTable::Writer fault_writer(faults_path);
    Key content;
    int64_t rows = 0;
    const Key stamps =
        scan_corpus(manifest, ScanDepth::kMeasure, threads, [&](std::span<const ScannedRow> batch) {
          for (const ScannedRow& row : batch) {
            if (!row.fault.empty()) {
              fault_writer.add(FaultRecord{row.line}, row.fault);
              continue;
            }
            example_writer.add(
                ExampleRecord{row.length.samples, row.length.rate, static_cast<uint32_t>(row.line)},
                row.path + '\0' + row.text);
            content = digest(content.at(row.length.samples).at(row.length.rate), row.text);
          }
          rows += std::ssize(batch);
          if (progress) progress(rows);
        });
    if (rows == 0) throw InputError(manifest, ": has a header but no rows. List at least one audio file.");
    examples = example_writer.finish({stamps.bits, content.bits});
    faults = fault_writer.finish({stamps.bits});
  }

  std::string manifest;
  Path folder, examples_path, faults_path;
  std::unique_ptr<const CacheTable> examples, faults;
  double seconds = 0;
  mutable std::once_flag faults_read;
  mutable std::vector<Fault> fault_list;
};

Index Index::open(const Path& manifest, int threads, const IndexProgress& progress) {
  const InputFile must_exist(manifest);
  const auto state = std::make_shared<State>(manifest);
  if (!state->load_if_current(threads, progress)) state->build(threads, progress);
  Index index;
  index.state_ = state;
  for (int64_t example = 0; example < index.size(); ++example)
    state->seconds += index.length(example).seconds();
  return index;
}

const std::vector<Fault>& Index::faults() const {
  std::call_once(state_->faults_read, [&] {
    for (int64_t fault = 0; fault < fault_count(); ++fault) {
      state_->fault_list.push_back(
          {manifest(), state_->faults->record<FaultRecord>(fault).line, state_->faults->payload(fault)});
    }
  });
  return state_->fault_list;
}

int64_t Index::fault_count() const { return state_->faults->size(); }
const std::string& Index::manifest() const { return state_->manifest; }
int64_t Index::size() const { return state_->examples->size(); }
double Index::seconds() const { return state_->seconds; }
uint64_t Index::fingerprint() const { return state_->examples->summary().content; }
int64_t Index::line(int64_t example) const { return state_->examples->record<ExampleRecord>(example).line; }

ClipLength Index::length(int64_t example) const {
  const auto record = state_->examples->record<ExampleRecord>(example);
  return {record.samples, record.rate};
}

Path Index::audio_path(int64_t example) const {
  const std::string payload = state_->examples->payload(example);
  return state_->folder / payload.substr(0, payload.find('\0'));
}

std::string Index::text(int64_t example) const {
  const std::string payload = state_->examples->payload(example);
  return payload.substr(payload.find('\0') + 1);
}

}  // namespace voxfit
