#pragma once

#include <functional>
#include <memory>

#include "voxfit/audio/front_end.h"
#include "voxfit/data/index.h"
#include "voxfit/data/labels.h"
#include "voxfit/task/dataset.h"
#include "voxfit/task/host.h"

namespace voxfit {

// What a loss needs to know of an utterance to say whether it can be aligned.
struct Utterance {
  int64_t fewest_frames, tokens, repeats;
};

// Empty if the utterance is fine, and otherwise the fault.
using UtteranceCheck = std::function<std::string(const Utterance&)>;

// Opens an index, and shows the progress.
Index open_index(const Path& manifest, const CorpusOptions& options, const Host& host);

// What all sources of speech share. The front end must outlive it.
class SpeechDataset : public Dataset {
 public:
  SpeechDataset(const FrontEnd& front_end, UtteranceCheck check)
      : front_end_(front_end), check_(std::move(check)) {}

  uint64_t fingerprint() const override { return 0; }
  std::vector<Fault> faults() const override;
  std::string where(int64_t example) const override { return fault(example, "").where(); }
  double seconds(int64_t example) const override { return length(example).seconds(); }
  ExampleSize size_of(int64_t example, std::optional<Key> key) const override;
  ExampleSize largest_size(int64_t example) const override;
  std::vector<int32_t> load(const Example& example, std::span<float> input) const override;
  std::string source_of(int64_t example) const override { return clip(example).path; }
  std::string reference(int64_t /*example*/) const override { return ""; }

 protected:
  virtual ClipLength length(int64_t example) const = 0;
  virtual Clip clip(int64_t example) const = 0;
  virtual Fault fault(int64_t example, std::string message) const = 0;
  virtual int64_t tokens(int64_t /*example*/) const { return 0; }
  virtual int64_t repeats(int64_t /*example*/) const { return 0; }
  virtual void compute_features(const Example& example, std::span<float> input) const;

  const FrontEnd& front_end_;

 private:
  UtteranceCheck check_;
};

// A corpus without targets.
class IndexedSpeech : public SpeechDataset {
 public:
  IndexedSpeech(const FrontEnd& front_end, UtteranceCheck check, Index index)
      : SpeechDataset(front_end, std::move(check)), index_(std::move(index)) {}

  std::string name() const override { return index_.manifest(); }
  int64_t size() const override { return index_.size(); }
  uint64_t fingerprint() const override { return index_.fingerprint(); }
  std::vector<Fault> faults() const override;
  void list_notices(const FaultSink& sink) const override;
  const Index* corpus() const override { return &index_; }
  std::vector<int32_t> load(const Example& example, std::span<float> input) const override;
  std::string id_of(int64_t example) const override { return index_.id(example); }
  std::string reference(int64_t example) const override { return index_.text(example); }

 protected:
  ClipLength length(int64_t example) const override { return index_.length(example); }
  Clip clip(int64_t example) const override { return index_.clip(example); }
  Fault fault(int64_t example, std::string message) const override {
    return index_.fault(example, std::move(message));
  }
  virtual void add_own_faults(std::vector<Fault>& /*faults*/) const {}

  Index index_;
};

// With the tokens of the transcripts as targets. Training `needs_all_tokens` to be in the vocabulary, or to
// become its `unknown_id`.
std::unique_ptr<Dataset> transcribed_speech(const FrontEnd& front_end, UtteranceCheck check, Index index,
                                            Labels labels, int32_t unknown_id, bool needs_all_tokens);
std::unique_ptr<Dataset> listed_lengths(const FrontEnd& front_end, UtteranceCheck check, Path table,
                                        const std::string& encoding);
std::unique_ptr<Dataset> audio_files(const FrontEnd& front_end, UtteranceCheck check,
                                     const std::vector<Path>& files);

}  // namespace voxfit
