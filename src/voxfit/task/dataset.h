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

// After a run on text changed its block size, the rest of that epoch is cut anew from the old blocks, taken
// in their shuffled order. This is where an example starts among those.
struct Recut {
  Key order;
  int64_t epoch = 0, old_block = 0, first_token = 0;
};

// One use of an example.
struct Example {
  int64_t id = 0;
  std::optional<Key> key;  // of its augmentation and dropout; none outside training
  ExampleSize size;
  std::optional<Recut> recut;
};

enum class Purpose : uint8_t { kTrain, kEvaluate, kPredict };

// Where examples come from. At most one of the first three is set.
struct DataSource {
  Path manifest;
  Path lengths;             // sizes alone, which can be planned for but not loaded
  std::vector<Path> given;  // on the command line: audio files, or prompts
  Purpose purpose = Purpose::kEvaluate;
  std::vector<int64_t> left_out;  // examples of the manifest, in rising order
};

enum class WorkUnit : uint8_t { kSeconds, kTokens, kCounts };

class Index;

// Every method may be called from many threads at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::string name() const = 0;  // as the user gave it
  virtual int64_t size() const = 0;
  virtual uint64_t fingerprint() const = 0;  // of what training depends on, not of where it lies
  virtual std::vector<Fault> faults() const = 0;
  virtual void list_notices(const FaultSink& /*sink*/) const {}
  virtual double unknown_share() const { return 0; }       // of the tokens of its transcripts
  virtual const Index* corpus() const { return nullptr; }  // if its examples are those of one

  virtual std::string where(int64_t example) const = 0;  // "train.tsv:12"
  virtual double seconds(int64_t example) const = 0;

  // If the examples are blocks cut from one text, the tokens in each and in the whole; else zero.
  virtual int64_t block() const { return 0; }
  virtual int64_t text_length() const { return 0; }

  // What the model gets of an example: seconds of audio, tokens of a text, or what a user's loss counts.
  virtual double work(int64_t example) const { return seconds(example); }
  virtual WorkUnit work_unit() const { return WorkUnit::kSeconds; }

  // Its length, as the user knows it.
  virtual double extent(int64_t example) const { return seconds(example); }

  // Host memory that loading and scoring will take beside the tensors, where that is not small.
  virtual int64_t host_bytes(int /*loader_threads*/) const { return 0; }

  virtual ExampleSize size_of(int64_t example, std::optional<Key> key) const = 0;
  virtual ExampleSize largest_size(int64_t example) const = 0;  // under any key

  virtual std::vector<int32_t> target(int64_t /*example*/) const { return {}; }

  // Fills `input` [size.input, the task's input width], and returns the target.
  virtual std::vector<int32_t> load(const Example& example, std::span<float> input) const = 0;

  virtual std::string source_of(int64_t example) const = 0;  // such as its audio file
  virtual std::string id_of(int64_t example) const { return source_of(example); }
  virtual std::string reference(int64_t example) const = 0;  // the right output
};

}  // namespace voxfit
