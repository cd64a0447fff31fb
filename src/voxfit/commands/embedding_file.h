#pragma once

#include <memory>
#include <span>

#include "voxfit/base/files.h"

namespace voxfit {

// Writes `count` embeddings as they come, whole or not at all: to a NumPy array NAME.npy with their ids in
// NAME.ids, or to a Kaldi archive NAME.ark of [1, width] matrices with its index NAME.scp.
class EmbeddingFile {
 public:
  EmbeddingFile(const Path& path, int64_t count);

  void add(const std::string& id, std::span<const float> embedding);
  void commit();

  const Path& list() const { return list_path_; }

 private:
  void write(std::string_view bytes);

  Path path_, list_path_;
  int64_t count_, written_ = 0;
  AtomicFile values_, list_;
};

}  // namespace voxfit
