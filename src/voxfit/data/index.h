#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "voxfit/audio/clip.h"
#include "voxfit/data/fault.h"

namespace voxfit {

// Told now and then, on the calling thread, how many rows are measured; may throw to stop the work.
using IndexProgress = std::function<void(int64_t rows)>;

// The sound rows of a manifest, with lengths measured from the audio. It is cached in cache_folder(), and
// rebuilt when the manifest or any audio file has changed. Only a small fixed-size record per example is
// mapped; paths and texts are read when asked for. Building streams, so its memory does not grow with the
// manifest. Copies share the mapping, and every method may be called from many threads at once.
class Index {
 public:
  // Throws an InputError if the manifest as a whole is unusable (missing, no rows, no `path` column).
  // A bad row becomes a fault and is left out, so size() can be zero.
  static Index open(const Path& manifest, int threads, const IndexProgress& progress = {});

  const std::string& manifest() const;
  const std::vector<Fault>& faults() const;  // read into memory by the first call
  int64_t fault_count() const;

  int64_t size() const;
  double seconds() const;  // of all examples

  // Of the lengths and texts, in order: the same after the corpus has been moved or copied.
  uint64_t fingerprint() const;

  ClipLength length(int64_t example) const;
  int64_t line(int64_t example) const;
  Path audio_path(int64_t example) const;
  Clip clip(int64_t example) const { return {audio_path(example), length(example)}; }
  std::string text(int64_t example) const;  // normalised; may be empty

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace voxfit
