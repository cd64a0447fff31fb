#include "voxfit/data/corpus_scan.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "voxfit/base/digest.h"
#include "voxfit/base/error.h"
#include "voxfit/base/parallel.h"
#include "voxfit/base/text.h"

namespace voxfit {
namespace {

constexpr int64_t kBatchRowsPerThread = 256;
constexpr size_t kBatchBytes = kMiB;

// The time of the last status change also catches repaired permissions and copies that keep their dates.
std::optional<Key> file_stamp(const Path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {};
  return Key{}
      .at(status.st_size)
      .at(status.st_mtim.tv_sec)
      .at(status.st_mtim.tv_nsec)
      .at(status.st_ctim.tv_sec)
      .at(status.st_ctim.tv_nsec);
}

// A list and a file's name may hold the same letters in different Unicode forms, as after a stay on macOS.
Key locate_audio(const Path& folder, std::string& path) {
  if (const auto stamp = file_stamp(folder / path)) return *stamp;
  for (const std::string& spelling : {compose(path), decompose(path)}) {
    if (const auto stamp = spelling == path ? std::nullopt : file_stamp(folder / spelling)) {
      path = spelling;
      return *stamp;
    }
  }
  return {};
}

void scan_row(const Path& folder, ScanDepth depth, ScannedRow& row) {
  if (row.fault.empty() && (row.path.empty() || row.path.find('\0') != std::string::npos)) {
    row.fault = concat("the path is ", excerpt(row.path), ", but must name an audio file.");
  }
  // Stamped before it is measured, so that a change in between shows the next time.
  if (row.fault.empty()) row.stamp = locate_audio(folder, row.path);
  row.stamp = digest(digest(digest(row.stamp.at(row.line), row.path), row.text), row.fault);
  if (depth == ScanDepth::kStamp || !row.fault.empty()) return;
  try {
    row.length = measure_clip(folder / row.path);
    row.text = normalize_text(row.text);
  } catch (const InputError& error) {
    row.fault = error.what();
  }
}

std::vector<ScannedRow> read_batch(ManifestReader& reader, int threads) {
  std::vector<ScannedRow> batch;
  for (size_t bytes = 0;
       bytes < kBatchBytes && std::ssize(batch) < kBatchRowsPerThread * std::max(threads, 1);) {
    auto row = reader.next();
    if (!row) break;
    bytes += sizeof(ScannedRow) + row->path.size() + row->text.size();
    batch.push_back({std::move(*row)});
  }
  return batch;
}

}  // namespace

Path audio_folder(const Path& manifest) { return weakly_canonical(absolute(manifest).parent_path()); }

Key scan_corpus(const Path& manifest, ScanDepth depth, int threads,
                const std::function<void(std::span<const ScannedRow>)>& use) {
  const auto reader = open_manifest(manifest);
  const Path folder = audio_folder(manifest);
  Key stamps;
  for (auto batch = read_batch(*reader, threads); !batch.empty(); batch = read_batch(*reader, threads)) {
    for_each_in_parallel(std::ssize(batch), threads,
                         [&](int64_t row) { scan_row(folder, depth, batch[row]); });
    for (const ScannedRow& row : batch) stamps = stamps.at(row.stamp.bits);
    use(batch);
  }
  return stamps;
}

}  // namespace voxfit
