#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "voxfit/base/files.h"
#include "voxfit/base/random.h"
#include "voxfit/data/fault.h"

namespace voxfit {

// All that memory depends on: an example never takes less of it than one that is no larger on both sides.
struct ExampleSize {
  int64_t input = 0;   // rows, such as filter-bank frames
  int64_t target = 0;  // tokens

  auto operator<=>(const ExampleSize&) const = default;
};

// One use of an example.
struct Example {
  int64_t id = 0;
  std::optional<Key> key;  // of its augmentation and dropout; none outside training
  ExampleSize size;
};

// Where examples come from. One of the first three is set.
struct DataSource {
  Path manifest;
  Path lengths;  // sizes alone, which can be planned for but not loaded
  std::vector<Path> files;
  bool for_training = false;
};

// Every method may be called from many threads at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::string name() const = 0;  // as the user gave it
  virtual int64_t size() const = 0;
  virtual uint64_t fingerprint() const = 0;  // of what training depends on, not of where it lies
  virtual std::vector<Fault> faults() const = 0;

  virtual std::string where(int64_t example) const = 0;  // "train.tsv:12"
  virtual double seconds(int64_t example) const = 0;
  virtual ExampleSize size_of(int64_t example, std::optional<Key> key) const = 0;
  virtual ExampleSize largest_size(int64_t example) const = 0;  // under any key

  // Fills `input` [size.input, the task's input width], and returns the target.
  virtual std::vector<int32_t> load(const Example& example, std::span<float> input) const = 0;

  virtual std::string source_of(int64_t example) const = 0;  // such as its audio file
  virtual std::string reference(int64_t example) const = 0;  // the right output
};

}  // namespace voxfit
