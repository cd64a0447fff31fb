#include "voxfit/task/speech_datasets.h"

#include <algorithm>
#include <cmath>

#include "voxfit/base/error.h"
#include "voxfit/base/parallel.h"
#include "voxfit/base/text.h"
#include "voxfit/data/corpus_review.h"
#include "voxfit/data/length_table.h"
#include "voxfit/ops/cpu/threads.h"

namespace voxfit {

namespace {

class TranscribedSpeech final : public IndexedSpeech {
 public:
  TranscribedSpeech(const FrontEnd& front_end, UtteranceCheck check, Index index, Labels labels,
                    int32_t unknown_id, bool needs_all_tokens)
      : IndexedSpeech(front_end, std::move(check), std::move(index)),
        labels_(std::move(labels)),
        unknown_id_(unknown_id),
        needs_all_tokens_(needs_all_tokens) {
    for (int64_t example = 0; example < size(); ++example) {
      all_tokens_ += labels_.count(example) + labels_.unknown(example);
      unknown_tokens_ += unknown(example);
    }
  }

  double unknown_share() const override {
    return static_cast<double>(unknown_tokens_) / static_cast<double>(std::max<int64_t>(all_tokens_, 1));
  }

  void list_notices(const FaultSink& sink) const override {
    IndexedSpeech::list_notices(sink);
    for (int64_t example = 0; example < size(); ++example) {
      if (labels_.count(example) + labels_.unknown(example) == 0)
        sink(index_.fault(example, "the text is empty, so the clip stands for silence.", "empty text"));
      // Without an <unk>, training has a fault for it.
      if (unknown_tokens_ == 0 || (needs_all_tokens_ && labels_.unknown(example) > 0)) continue;
      if (const int64_t count = unknown(example); count > 0)
        sink(index_.fault(
            example,
            concat("the vocabulary lacks ", count, " of the tokens of ", excerpt(reference(example)), "."),
            "unknown tokens"));
    }
  }

  std::vector<int32_t> target(int64_t example) const override { return labels_.ids(example); }

 private:
  int64_t tokens(int64_t example) const override { return labels_.count(example); }
  int64_t repeats(int64_t example) const override { return labels_.repeats(example); }

  int64_t unknown(int64_t example) const {
    return unknown_id_ == Tokenizer::kUnknown ? labels_.unknown(example)
                                              : std::ranges::count(labels_.ids(example), unknown_id_);
  }

  void add_own_faults(std::vector<Fault>& faults) const override {
    // A text that is all unknown has a share of one half under SentencePiece, which knows each word's start.
    constexpr double kMostUnknown = 0.3;
    if (!needs_all_tokens_) return;
    for (int64_t example = 0; example < size(); ++example) {
      if (labels_.unknown(example) == 0) continue;
      faults.push_back(
          index_.fault(example,
                       concat("the vocabulary lacks ", labels_.unknown(example),
                              " of this text's tokens, and has no <unk>. Correct the text, or add them."),
                       "unknown tokens"));
    }
    if (unknown_id_ != Tokenizer::kUnknown && unknown_share() > kMostUnknown) {
      faults.push_back({name(), 0,
                        concat(name(), ": ", std::lround(100 * unknown_share()),
                               "% of its tokens are unknown, but at most ", 100 * kMostUnknown,
                               "% may be. Set tokens to a vocabulary of this language and letter case."),
                        "unknown tokens"});
    }
    if (size() > 0 && all_tokens_ == 0)
      faults.push_back(
          {name(), 0, name() + ": all of its texts are empty. Fill in the transcripts.", "empty text"});
  }

  Labels labels_;
  int32_t unknown_id_;
  bool needs_all_tokens_;
  int64_t all_tokens_ = 0, unknown_tokens_ = 0;
};

class ListedLengths final : public SpeechDataset {
 public:
  ListedLengths(const FrontEnd& front_end, UtteranceCheck check, Path path, const std::string& encoding)
      : SpeechDataset(front_end, std::move(check)),
        path_(std::move(path)),
        lengths_(read_length_table(path_, encoding)) {}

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
  const auto show = [&](RowsMeasured done) {
    // A share of 1 would end the stage.
    if (done.rows > 0) host.progress(stage, std::min(done.share, 0.99), concat(done.rows, " rows"));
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
    if (message.empty()) continue;
    found.push_back(fault(example, concat(source_of(example), " ", message)));
    found.back().kind = frames == 0           ? "audio too short"
                        : tokens(example) > 0 ? "too many tokens"
                                              : "too short or without text";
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
  index_.list_faults([&](const Fault& own) { found.push_back(own); });
  add_own_faults(found);
  std::ranges::stable_sort(found, {}, [](const Fault& own) { return std::tie(own.file, own.line); });
  return found;
}

void IndexedSpeech::list_notices(const FaultSink& sink) const {
  index_.list_notices(sink);
  list_repeated_ids(index_, sink);
}

std::vector<int32_t> IndexedSpeech::load(const Example& example, std::span<float> input) const try {
  return SpeechDataset::load(example, input);
} catch (const InputError& error) {
  throw InputError(where(example.id), ": ", error.what());
}

std::unique_ptr<Dataset> transcribed_speech(const FrontEnd& front_end, UtteranceCheck check, Index index,
                                            Labels labels, int32_t unknown_id, bool needs_all_tokens) {
  return std::make_unique<TranscribedSpeech>(front_end, std::move(check), std::move(index), std::move(labels),
                                             unknown_id, needs_all_tokens);
}

std::unique_ptr<Dataset> listed_lengths(const FrontEnd& front_end, UtteranceCheck check, Path table,
                                        const std::string& encoding) {
  return std::make_unique<ListedLengths>(front_end, std::move(check), std::move(table), encoding);
}

std::unique_ptr<Dataset> audio_files(const FrontEnd& front_end, UtteranceCheck check,
                                     const std::vector<Path>& files) {
  return std::make_unique<AudioFiles>(front_end, std::move(check), files);
}

}  // namespace voxfit
