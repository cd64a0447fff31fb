#include "voxfit/task/speech_data.h"

#include <algorithm>
#include <cmath>

#include "voxfit/base/error.h"
#include "voxfit/base/parallel.h"
#include "voxfit/base/units.h"
#include "voxfit/data/labels.h"
#include "voxfit/data/length_table.h"
#include "voxfit/ops/cpu/threads.h"

namespace voxfit {
namespace {

constexpr std::string_view kStoredVocabulary = "tokens";

std::optional<Path> stored_vocabulary(const Path& run_folder) {
  for (const auto& entry : std::filesystem::directory_iterator(run_folder)) {
    if (entry.path().stem() == kStoredVocabulary) return entry.path();
  }
  return {};
}

// What the three sources of speech share.
class SpeechDataset : public Dataset {
 public:
  SpeechDataset(const FrontEnd& front_end, UtteranceCheck check)
      : front_end_(front_end), check_(std::move(check)) {}

  uint64_t fingerprint() const override { return 0; }
  std::string where(int64_t example) const override { return concat(name(), ":", line(example)); }
  double seconds(int64_t example) const override { return length(example).seconds(); }
  ExampleSize size_of(int64_t example, std::optional<Key> key) const override {
    return {front_end_.frames(length(example), key), tokens(example)};
  }
  ExampleSize largest_size(int64_t example) const override {
    return {front_end_.most_frames(length(example)), tokens(example)};
  }
  std::string source_of(int64_t example) const override { return where(example); }
  std::string reference(int64_t /*example*/) const override { return ""; }

  std::vector<Fault> faults() const override {
    std::vector<Fault> found;
    for (int64_t example = 0; example < size(); ++example) {
      const int64_t frames = front_end_.fewest_frames(length(example));
      std::string message = frames > 0 ? check_({frames, tokens(example), repeats(example)})
                                       : concat("lasts ", std::lround(1000 * seconds(example)),
                                                " ms, which is less than one window of features.window_ms at "
                                                "the fastest of augment.speeds. Leave it out.");
      if (!message.empty())
        found.push_back({name(), line(example), concat(source_of(example), " ", message)});
    }
    return found;
  }

  std::vector<int32_t> load(const Example& example, std::span<float> input) const override {
    front_end_.compute(clip(example.id), example.key, input);
    return {};
  }

 protected:
  virtual ClipLength length(int64_t example) const = 0;
  virtual Clip clip(int64_t example) const { return {source_of(example), length(example)}; }
  virtual int64_t line(int64_t example) const = 0;
  virtual int64_t tokens(int64_t /*example*/) const { return 0; }
  virtual int64_t repeats(int64_t /*example*/) const { return 0; }

 private:
  const FrontEnd& front_end_;
  UtteranceCheck check_;
};

class ManifestDataset final : public SpeechDataset {
 public:
  ManifestDataset(const FrontEnd& front_end, UtteranceCheck check, Index index, Labels labels,
                  bool needs_all_tokens)
      : SpeechDataset(front_end, std::move(check)),
        index_(std::move(index)),
        labels_(std::move(labels)),
        needs_all_tokens_(needs_all_tokens) {}

  std::string name() const override { return index_.manifest(); }
  int64_t size() const override { return index_.size(); }
  uint64_t fingerprint() const override { return index_.fingerprint(); }
  std::string source_of(int64_t example) const override { return index_.audio_path(example); }
  std::string reference(int64_t example) const override { return index_.text(example); }

  std::vector<Fault> faults() const override {
    std::vector<Fault> found = SpeechDataset::faults();
    found.insert(found.end(), index_.faults().begin(), index_.faults().end());
    for (int64_t example = 0; needs_all_tokens_ && example < size(); ++example) {
      if (labels_.unknown(example) == 0) continue;
      found.push_back({name(), line(example),
                       concat("the vocabulary lacks ", labels_.unknown(example),
                              " of this text's tokens, and has no <unk>. Correct the text, or add them.")});
    }
    std::ranges::stable_sort(found, {}, &Fault::line);
    return found;
  }

  std::vector<int32_t> load(const Example& example, std::span<float> input) const override {
    try {
      SpeechDataset::load(example, input);
    } catch (const InputError& error) {
      throw InputError(where(example.id), ": ", error.what());
    }
    return labels_.ids(example.id);
  }

 private:
  ClipLength length(int64_t example) const override { return index_.length(example); }
  Clip clip(int64_t example) const override { return index_.clip(example); }
  int64_t line(int64_t example) const override { return index_.line(example); }
  int64_t tokens(int64_t example) const override { return labels_.count(example); }
  int64_t repeats(int64_t example) const override { return labels_.repeats(example); }

  Index index_;
  Labels labels_;
  bool needs_all_tokens_;
};

class LengthsDataset final : public SpeechDataset {
 public:
  LengthsDataset(const FrontEnd& front_end, UtteranceCheck check, Path path)
      : SpeechDataset(front_end, std::move(check)),
        path_(std::move(path)),
        lengths_(read_length_table(path_)) {}

  std::string name() const override { return path_; }
  int64_t size() const override { return std::ssize(lengths_); }
  std::string source_of(int64_t /*example*/) const override { return "this utterance"; }

 private:
  static constexpr int32_t kRate = 16000;

  ClipLength length(int64_t example) const override {
    return {std::llround(static_cast<double>(lengths_[example].seconds) * kRate), kRate};
  }
  int64_t line(int64_t example) const override { return lengths_[example].line; }
  int64_t tokens(int64_t example) const override { return lengths_[example].tokens; }

  Path path_;
  std::vector<ListedLength> lengths_;
};

class FilesDataset final : public SpeechDataset {
 public:
  FilesDataset(const FrontEnd& front_end, UtteranceCheck check, std::vector<Path> files)
      : SpeechDataset(front_end, std::move(check)), files_(std::move(files)), lengths_(files_.size()) {
    for_each_in_parallel(std::ssize(files_), cpu::thread_count(),
                         [&](int64_t file) { lengths_[file] = measure_clip(files_[file]); });
  }

  std::string name() const override { return "the files given"; }
  int64_t size() const override { return std::ssize(files_); }
  std::string where(int64_t example) const override { return files_[example]; }

 private:
  ClipLength length(int64_t example) const override { return lengths_[example]; }
  int64_t line(int64_t /*example*/) const override { return 0; }

  std::vector<Path> files_;
  std::vector<ClipLength> lengths_;
};

// For a list none of whose rows is usable, which has faults to report but no text to learn from.
class FaultsOnly final : public SpeechDataset {
 public:
  FaultsOnly(const FrontEnd& front_end, Index index)
      : SpeechDataset(front_end, {}), index_(std::move(index)) {}

  std::string name() const override { return index_.manifest(); }
  int64_t size() const override { return 0; }
  std::vector<Fault> faults() const override { return index_.faults(); }

 private:
  ClipLength length(int64_t /*example*/) const override { return {}; }
  int64_t line(int64_t /*example*/) const override { return 0; }

  Index index_;
};

}  // namespace

SpeechData::SpeechData(Settings& settings, const Host& host)
    : host_(host), front_end_(settings), tokens_(settings.text("tokens", "char")) {}

const Index& SpeechData::index_of(const Path& manifest) {
  if (const auto known = indexes_.find(manifest); known != indexes_.end()) return known->second;
  const std::string stage = "measuring " + manifest.filename().string();
  const Index index = Index::open(manifest, cpu::thread_count(), [&](int64_t rows) {
    if (rows > 0) host_.progress(stage, -1, concat(rows, " rows"));
  });
  host_.progress(stage, 1, "");
  return indexes_.emplace(manifest, index).first->second;
}

void SpeechData::open_vocabulary(Path file) {
  vocabulary_file_ = std::move(file);
  tokenizer_ = open_tokenizer(vocabulary_file_, host_.tokenizers);
}

void SpeechData::learn_vocabulary(const DataSource& training) {
  if (!training.manifest.empty() && index_of(training.manifest).size() > 0) {
    open_vocabulary(tokenizer_file(tokens_, index_of(training.manifest), host_.tokenizers));
  } else if (!is_learned(tokens_)) {
    open_vocabulary(named_tokenizer_file(tokens_));
  } else if (tokens_.starts_with("bpe:")) {
    supposed_size_ = bpe_pieces(tokens_);
  } else {
    supposed_size_ = 100;
    if (training.manifest.empty())
      host_.notice(concat("Without text, the plan supposes ", supposed_size_,
                          " tokens unless model.vocab_size is set."));
  }
}

void SpeechData::load_vocabulary(const Path& run_folder) {
  if (const std::optional<Path> file = stored_vocabulary(run_folder)) return open_vocabulary(*file);
  throw InputError(run_folder.string(), ": has no file named ", kStoredVocabulary,
                   ".*, which holds the run's vocabulary. Restore it.");
}

void SpeechData::save_vocabulary(const Path& run_folder) const {
  const std::string content = read_file(vocabulary_file_);
  // From an attempt that ended before its first checkpoint.
  while (const std::optional<Path> stale = stored_vocabulary(run_folder)) std::filesystem::remove(*stale);
  write_file((run_folder / kStoredVocabulary).replace_extension(vocabulary_file_.extension()), content);
}

std::unique_ptr<Dataset> SpeechData::open(const DataSource& source, UtteranceCheck check) {
  if (!source.files.empty())
    return std::make_unique<FilesDataset>(front_end_, std::move(check), source.files);
  if (!source.lengths.empty())
    return std::make_unique<LengthsDataset>(front_end_, std::move(check), source.lengths);
  const Index& index = index_of(source.manifest);
  if (!tokenizer_) return std::make_unique<FaultsOnly>(front_end_, index);
  return std::make_unique<ManifestDataset>(front_end_, std::move(check), index,
                                           Labels::open(index, vocabulary_file_, *tokenizer_),
                                           source.for_training);
}

}  // namespace voxfit
