
#include <utility>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/audio_paths.h"
#include "voxfit/data/keyed_list.h"
#include "voxfit/data/scp_entry.h"

namespace voxfit {
namespace {

// Beside `train_wav.scp`, as FunASR names them, the texts are in `train_text` or `train_text.txt`.
std::unique_ptr<KeyedList> open_beside(const Path& wav_scp, const std::string& name,
                                       const CorpusOptions& options, bool needed) {
  constexpr std::string_view kSuffix = "wav.scp";
  const std::string& scp = wav_scp.native();
  if (scp.ends_with(kSuffix)) {
    for (const char* extension : {"", ".txt"}) {
      const Path path = scp.substr(0, scp.size() - kSuffix.size()) + name + extension;
      if (exists(symlink_status(path)) && !is_directory(path))
        return std::make_unique<KeyedList>(path, options.encoding);
    }
  }
  if (!needed) return nullptr;
  throw InputError(scp, ": lists audio, but ", name == "text" ? "transcripts" : "speakers",
                   " are needed too. Name a folder that holds it as wav.scp, beside a file named \"", name,
                   "\" with an id and its ", name == "text" ? "text" : "speaker", " on each line.");
}

// The utterances are the lines of `segments` if there is one, else of wav.scp.
class KaldiReader final : public ManifestReader {
 public:
  KaldiReader(const Path& wav_scp, const CorpusOptions& options)
      : recordings_(wav_scp, options.encoding),
        segments_(open_beside(wav_scp, "segments", options, false)),
        texts_(open_beside(wav_scp, "text", options, options.needs == CorpusOptions::Needs::kText)),
        speakers_(open_beside(wav_scp, "utt2spk", options, options.needs == CorpusOptions::Needs::kSpeaker)),
        utterances_(segments_ ? *segments_ : recordings_),
        needed_(options.needs == CorpusOptions::Needs::kText      ? texts_.get()
                : options.needs == CorpusOptions::Needs::kSpeaker ? speakers_.get()
                                                                  : nullptr),
        base_(wav_scp, options.audio_folder) {}

  std::optional<ManifestRow> next() override {
    while (const auto line = utterances_.next()) {
      if (auto fault = utterances_.repetition(*line)) return fault;
      // The line that repeats the id gives the fault.
      if (utterances_.count(line->id) > 1 || (needed_ != nullptr && needed_->count(line->id) > 1)) continue;
      return utterance(*line);
    }
    while (const auto line = needed_ != nullptr ? needed_->next() : std::nullopt) {
      if (auto fault = needed_->repetition(*line)) return fault;
      if (utterances_.count(line->id) == 0)
        return unmatched({needed_->path(), line->number}, line->id, utterances_);
    }
    return {};
  }

  double share_read() const override { return utterances_.share_read(); }

 private:
  static ManifestRow unmatched(ManifestRow row, const std::string& id, const KeyedList& other) {
    return row.refuse(kUnmatchedId, "the id ", excerpt(id), " is not in ", other.name(),
                      ". Add it there, or remove this line.");
  }

  static std::string value_in(KeyedList* list, const std::string& id) {
    return list != nullptr && list->count(id) == 1 ? list->first(id).text : "";
  }

  ManifestRow utterance(const KeyedLine& line) {
    ManifestRow row{utterances_.path(), line.number};
    if (needed_ != nullptr && needed_->count(line.id) == 0) return unmatched(row, line.id, *needed_);
    row.id = line.id;
    row.text = value_in(texts_.get(), line.id);
    row.speaker = value_in(speakers_.get(), line.id);
    if (segments_) {
      read_segment(line.value, row);
    } else {
      read_scp_entry(line.value, row);
    }
    base_.place(row, PathBase::Rule::kWorkingFolder);
    return row;
  }

  // "recording start end", and perhaps a channel from 0. An end of -1 is the recording's own.
  void read_segment(const std::string& value, ManifestRow& row) {
    const std::string normal = normalize_text(value);
    const auto words = split_words(normal);
    const auto number = [&](size_t at) { return at < words.size() ? parse_number(words[at]) : std::nullopt; };
    const auto channel = words.size() == 4 ? parse_channel(words[3], 0) : std::nullopt;
    if (!number(1) || !number(2) || (words.size() > 3 && !channel)) {
      row.refuse(kMalformedRow, "found ", excerpt(value),
                 " after the id, but a recording's id, a start and an end in seconds are needed, as in "
                 "\"rec1 0.5 2.25\".");
      return;
    }
    const std::string recording(words[0]);
    if (recordings_.count(recording) == 0) {
      row = unmatched(row, recording, recordings_);
      return;
    }
    if (recordings_.count(recording) > 1) {
      row.refuse(kRepeatedId, "the recording ", excerpt(recording), " is in ", recordings_.name(),
                 " more than once. Keep one of its lines.");
      return;
    }
    const Line entry = recordings_.first(recording);
    read_scp_entry(entry.text, row);
    if (!row.fault.empty()) row.fault = concat(recordings_.name(), ":", entry.number, ": ", row.fault);
    row.segment = Segment{*number(1), number(2) == -1 ? std::nullopt : number(2)};
    if (row.channel == kAllChannels) row.channel = channel.value_or(kAllChannels);
  }

  KeyedList recordings_;
  std::unique_ptr<KeyedList> segments_, texts_, speakers_;
  KeyedList& utterances_;
  KeyedList* needed_;  // the list that must match the utterances, if any
  PathBase base_;
};

}  // namespace

std::unique_ptr<ManifestReader> read_kaldi(const Path& wav_scp, const CorpusOptions& options) {
  return std::make_unique<KaldiReader>(wav_scp, options);
}

}  // namespace voxfit
