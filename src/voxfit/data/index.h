#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "voxfit/audio/clip.h"
#include "voxfit/data/corpus_options.h"
#include "voxfit/data/fault.h"

namespace voxfit {

// How far measuring has come.
struct RowsMeasured {
  int64_t rows;  // zero while a cached index is checked
  double share;  // of the corpus, roughly
};

// Told now and then, on the calling thread; may throw to stop the work.
using IndexProgress = std::function<void(RowsMeasured)>;

// The sound rows of a corpus, with lengths measured from the audio. It is cached in cache_folder(), and
// rebuilt when a list or any audio file has changed. Only a small fixed-size record per example is
// mapped; paths and texts are read when asked for. Building streams: only lists that are joined by id take
// memory by the row. Copies share the mapping, and every method may be called from many threads at once.
class Index {
 public:
  // `manifest` is a file or a folder. Throws an InputError if it is unusable as a whole (missing, no rows, no
  // `path` column). A bad row becomes a fault and is left out, so size() can be zero.
  static Index open(const Path& manifest, int threads, const IndexProgress& progress = {},
                    const CorpusOptions& options = {});

  // The same corpus without these examples, which are in rising order. Others move up in their place.
  Index without(std::vector<int64_t> examples) const;

  const std::string& manifest() const;
  const std::vector<Fault>& faults() const;  // read into memory by the first call
  int64_t fault_count() const;
  void list_faults(const FaultSink& sink) const;

  // Doubts about rows that are in use, such as a declared length that is wrong.
  void list_notices(const FaultSink& sink) const;

  int64_t size() const;
  double seconds() const;  // of all examples

  // Of the lengths and texts, and the speakers if they are needed, in order: the same after the corpus has
  // been moved or copied.
  uint64_t fingerprint() const;

  ClipLength length(int64_t example) const;
  Clip clip(int64_t example) const;
  Path audio_path(int64_t example) const;
  std::string id(int64_t example) const;       // the list's own, else the path as written
  std::string text(int64_t example) const;     // normalised; may be empty
  std::string speaker(int64_t example) const;  // likewise

  // The row's place, which may be in another file than the one named.
  int64_t line(int64_t example) const;
  std::string where(int64_t example) const { return fault(example, "").where(); }
  Fault fault(int64_t example, std::string message, std::string kind = "") const;

 private:
  struct State;

  void add_up_seconds();
  int64_t row_of(int64_t example) const;

  std::shared_ptr<const State> state_;
  std::vector<int64_t> gaps_;  // for each row that without() took away, the examples before it
  uint64_t fingerprint_ = 0;
  double seconds_ = 0;
};

}  // namespace voxfit
