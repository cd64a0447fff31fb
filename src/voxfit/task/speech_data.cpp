#include "voxfit/task/speech_data.h"

#include "voxfit/base/error.h"
#include "voxfit/ops/cpu/threads.h"
#include "voxfit/task/task.h"

namespace voxfit {

namespace {

constexpr std::string_view kLearnedCmvn = "learn";

// Some clips from all over the corpus.
std::vector<Clip> sample_of(const Index& index) {
  constexpr int64_t kMostClips = 512;
  const int64_t count = std::min(kMostClips, index.size());
  std::vector<Clip> clips(count);
  for (int64_t clip = 0; clip < count; ++clip) clips[clip] = index.clip(clip * index.size() / count);
  return clips;
}

// The id that the tokenizer gives to what it lacks. Two letters of dead scripts stand for that.
int32_t unknown_id(const Tokenizer& tokenizer) {
  const std::vector<int32_t> ids = tokenizer.encode("\U00013000");
  return !ids.empty() && ids == tokenizer.encode("\U00010380") && ids != tokenizer.encode("")
             ? ids.back()
             : Tokenizer::kUnknown;
}

}  // namespace

SpeechData::SpeechData(Settings& settings, const Host& host, TokenScheme scheme)
    : host_(host),
      front_end_(settings),
      corpus_(settings, CorpusOptions::Needs::kText),
      tokens_(settings.text("tokens", "char")),
      cmvn_(settings.text("features.cmvn")),
      scheme_(std::move(scheme)) {
  if (scheme_.open) return;
  scheme_.file_for = [&host](const std::string& tokens, const Index* training) {
    return training ? tokenizer_file(tokens, *training, host.tokenizers) : named_tokenizer_file(tokens);
  };
  scheme_.open = [&host](const Path& file) { return open_tokenizer(file, host.tokenizers); };
}

void SpeechData::open_vocabulary(Path file) {
  vocabulary_file_ = std::move(file);
  tokenizer_ = scheme_.open(vocabulary_file_);
}

void SpeechData::learn_vocabulary(const DataSource& training) {
  if (training.purpose != Purpose::kTrain && (is_learned(tokens_) || cmvn_ == kLearnedCmvn)) {
    throw InputError(
        "These weights need the vocabulary and statistics that they were trained with. Set tokens and "
        "features.cmvn to their files.");
  }
  if (!cmvn_.empty() && cmvn_ != kLearnedCmvn) front_end_.use_cmvn(Cmvn::read(cmvn_, bins()));
  if (!training.manifest.empty()) training_ = open_index(training.manifest, corpus_, host_);
  const bool has_text = training_ && training_->size() > 0;
  if (has_text || !is_learned(tokens_)) {
    open_vocabulary(scheme_.file_for(tokens_, has_text ? &*training_ : nullptr));
  } else if (tokens_.starts_with("bpe:")) {
    supposed_size_ = bpe_pieces(tokens_);
  } else {
    supposed_size_ = 100;
    if (!training_)
      host_.notice(concat("Without text, the plan supposes ", supposed_size_,
                          " tokens unless model.vocab_size is set."));
  }
}

void SpeechData::load_vocabulary(const Path& run_folder) {
  open_vocabulary(stored_file(run_folder, kTokensStem));
  if (!cmvn_.empty()) front_end_.use_cmvn(Cmvn::read(stored_file(run_folder, kFeaturesStem), bins()));
}

void SpeechData::measure_features() {
  if (!cmvn_.empty() && !front_end_.cmvn())
    front_end_.use_cmvn(front_end_.measure_cmvn(sample_of(*training_)));
}

void SpeechData::save_vocabulary(const Path& run_folder) const {
  store_file(run_folder, kTokensStem, vocabulary_file_.extension(), read_file(vocabulary_file_));
  if (cmvn_.empty()) return;
  store_file(run_folder, kFeaturesStem, ".mvn", front_end_.cmvn()->text());
}

std::unique_ptr<Dataset> SpeechData::open(const DataSource& source, UtteranceCheck check) {
  if (!source.lengths.empty())
    return listed_lengths(front_end_, std::move(check), source.lengths, corpus_.encoding);
  const UtteranceCheck any_will_do = [](const Utterance&) { return ""; };
  if (!source.given.empty()) return audio_files(front_end_, any_will_do, source.given);
  const bool for_training = source.purpose == Purpose::kTrain;
  CorpusOptions options = corpus_;
  if (source.purpose == Purpose::kPredict) options.needs = CorpusOptions::Needs::kAudio;
  const Index index = (for_training && training_ ? *training_ : open_index(source.manifest, options, host_))
                          .without(source.left_out);
  // A list none of whose rows is usable has faults to report, but no text to learn tokens from.
  if (!tokenizer_ || source.purpose == Purpose::kPredict)
    return std::make_unique<IndexedSpeech>(front_end_, any_will_do, index);
  return transcribed_speech(front_end_, std::move(check), index,
                            Labels::open(index, vocabulary_file_, *tokenizer_), unknown_id(*tokenizer_),
                            for_training);
}

}  // namespace voxfit
