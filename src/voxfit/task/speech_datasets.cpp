#include "voxfit/task/speech_datasets.h"

#include <algorithm>
#include <cmath>

#include "voxfit/base/error.h"
#include "voxfit/base/parallel.h"
#include "voxfit/data/length_table.h"
#include "voxfit/ops/cpu/threads.h"

namespace voxfit {

namespace {

class TranscribedSpeech final : public IndexedSpeech {
 public:
  TranscribedSpeech(const FrontEnd& front_end, UtteranceCheck check, Index index, Labels labels,
                    bool needs_all_tokens)
      : IndexedSpeech(front_end, std::move(check), std::move(index)),
        labels_(std::move(labels)),
        needs_all_tokens_(needs_all_tokens) {}

  std::vector<int32_t> target(int64_t example) const override { return labels_.ids(example); }

 private:
  int64_t tokens(int64_t example) const override { return labels_.count(example); }
  int64_t repeats(int64_t example) const override { return labels_.repeats(example); }

  void add_own_faults(std::vector<Fault>& faults) const override {
    for (int64_t example = 0; needs_all_tokens_ && example < size(); ++example) {
      if (labels_.unknown(example) == 0) continue;
      faults.push_back(
          fault(example, concat("the vocabulary lacks ", labels_.unknown(example),
                                " of this text's tokens, and has no <unk>. Correct the text, or add them.")));
    }
  }

  Labels labels_;
  bool needs_all_tokens_;
};

class ListedLengths final : public SpeechDataset {
 public:
  ListedLengths(const FrontEnd& front_end, UtteranceCheck check, Path path)
      : SpeechDataset(front_end, std::move(check)),
        path_(std::move(path)),
        lengths_(read_length_table(path_)) {}

  std::string name() const override { return path_; }
  int64_t size() const override { return std::ssize(lengths_); }

 private:
  static constexpr int32_t kRate = 16000;

  ClipLength length(int64_t example) const override {
    return {std::llround(static_cast<double>(lengths_[example].seconds) * kRate), kRate};
  }
  Clip clip(int64_t example) const override { return {"this utterance", length(example)}; }
  Fault fault(int64_t example, std::string message) const override {
    return {path_, lengths_[example].line, std::move(message)};
  }
  int64_t tokens(int64_t example) const override { return lengths_[example].tokens; }

  Path path_;
  std::vector<ListedLength> lengths_;
};

class AudioFiles final : public SpeechDataset {
 public:
  AudioFiles(const FrontEnd& front_end, UtteranceCheck check, const std::vector<Path>& files)
      : SpeechDataset(front_end, std::move(check)), clips_(files.size()) {
    for_each_in_parallel(std::ssize(files), cpu::thread_count(),
                         [&](int64_t file) { clips_[file] = measure_file(files[file]); });
  }

  std::string name() const override { return "the files given"; }
  int64_t size() const override { return std::ssize(clips_); }

 private:
  ClipLength length(int64_t example) const override { return clips_[example].length; }
  Clip clip(int64_t example) const override { return clips_[example]; }
  Fault fault(int64_t example, std::string message) const override {
    return {clips_[example].path, 0, std::move(message)};
  }

  std::vector<Clip> clips_;
};

}  // namespace

Index open_index(const Path& manifest, const CorpusOptions& options, const Host& host) {
  const std::string stage = "measuring " + manifest.filename().string();
  const auto show = [&](int64_t rows) {
    if (rows > 0) host.progress(stage, -1, concat(rows, " rows"));
  };
  Index index = Index::open(manifest, cpu::thread_count(), show, options);
  host.progress(stage, 1, "");
  return index;
}

ExampleSize SpeechDataset::size_of(int64_t example, std::optional<Key> key) const {
  return {front_end_.frames(length(example), key), tokens(example)};
}

ExampleSize SpeechDataset::largest_size(int64_t example) const {
  return {front_end_.most_frames(length(example)), tokens(example)};
}

std::vector<Fault> SpeechDataset::faults() const {
  std::vector<Fault> found;
  for (int64_t example = 0; example < size(); ++example) {
    const int64_t frames = front_end_.fewest_frames(length(example));
    const std::string message = frames > 0
                                    ? check_({frames, tokens(example), repeats(example)})
                                    : concat("lasts ", std::lround(1000 * seconds(example)),
                                             " ms, which is less than one window of features.window_ms at "
                                             "the fastest of augment.speeds. Leave it out.");
    if (!message.empty()) found.push_back(fault(example, concat(source_of(example), " ", message)));
  }
  return found;
}

void SpeechDataset::compute_features(const Example& example, std::span<float> input) const {
  front_end_.compute(clip(example.id), example.key, input);
}

std::vector<int32_t> SpeechDataset::load(const Example& example, std::span<float> input) const {
  compute_features(example, input);
  return target(example.id);
}

std::vector<Fault> IndexedSpeech::faults() const {
  std::vector<Fault> found = SpeechDataset::faults();
  found.insert(found.end(), index_.faults().begin(), index_.faults().end());
  add_own_faults(found);
  std::ranges::stable_sort(found, {}, [](const Fault& own) { return std::tie(own.file, own.line); });
  return found;
}

std::vector<int32_t> IndexedSpeech::load(const Example& example, std::span<float> input) const try {
  return SpeechDataset::load(example, input);
} catch (const InputError& error) {
  throw InputError(where(example.id), ": ", error.what());
}

std::unique_ptr<Dataset> transcribed_speech(const FrontEnd& front_end, UtteranceCheck check, Index index,
                                            Labels labels, bool needs_all_tokens) {
  return std::make_unique<TranscribedSpeech>(front_end, std::move(check), std::move(index), std::move(labels),
                                             needs_all_tokens);
}

std::unique_ptr<Dataset> listed_lengths(const FrontEnd& front_end, UtteranceCheck check, Path table) {
  return std::make_unique<ListedLengths>(front_end, std::move(check), std::move(table));
}

std::unique_ptr<Dataset> audio_files(const FrontEnd& front_end, UtteranceCheck check,
                                     const std::vector<Path>& files) {
  return std::make_unique<AudioFiles>(front_end, std::move(check), files);
}

}  // namespace voxfit
