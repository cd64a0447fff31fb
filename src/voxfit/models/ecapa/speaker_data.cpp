#include "voxfit/models/ecapa/speaker_data.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <unordered_set>

#include "voxfit/audio/crops.h"
#include "voxfit/base/text.h"

namespace voxfit {

namespace {

using Needs = CorpusOptions::Needs;

class TrialSet final : public IndexedSpeech {
 public:
  TrialSet(const FrontEnd& front_end, UtteranceCheck check, Index index, Trials own_trials,
           int64_t embedding_width)
      : IndexedSpeech(front_end, std::move(check), std::move(index)),
        trials(std::move(own_trials)),
        embedding_width_(embedding_width) {}

  int64_t host_bytes(int /*loader_threads*/) const override {
    return trial_scorer_bytes(*this, trials, embedding_width_);
  }

  const Trials trials;

 private:
  void add_own_faults(std::vector<Fault>& faults) const override {
    std::ranges::copy(trials.faults(), std::back_inserter(faults));
  }

  int64_t embedding_width_;
};

}  // namespace

class SpeakerData::Crops final : public IndexedSpeech {
 public:
  Crops(const SpeakerData& data, Index index)
      : IndexedSpeech(data.front_end_, [](const Utterance&) { return ""; }, std::move(index)), data_(data) {
    if (!data.corruption_.noise.empty()) noises_ = data.index_of(data.corruption_.noise, Needs::kAudio);
    if (!data.corruption_.reverb.empty()) rooms_ = data.index_of(data.corruption_.reverb, Needs::kAudio);
    std::unordered_map<std::string_view, int32_t> numbers;
    for (const std::string& speaker : data.speakers_) numbers.emplace(speaker, numbers.size());
    for (int64_t example = 0; example < size(); ++example) {
      const auto found = numbers.find(index_.speaker(example));
      speakers_.push_back(found == numbers.end() ? -1 : found->second);
    }
  }

  double work(int64_t /*example*/) const override { return crop().seconds(); }
  ExampleSize size_of(int64_t example, std::optional<Key> /*key*/) const override {
    return largest_size(example);
  }
  ExampleSize largest_size(int64_t /*example*/) const override { return {front_end_.frames(crop(), {}), 1}; }
  int64_t host_bytes(int loader_threads) const override {
    return loader_threads * corruption_bytes(data_.crop_samples_);
  }

  std::vector<int32_t> load(const Example& example, std::span<float> input) const override {
    IndexedSpeech::load(example, input);
    return {static_cast<int32_t>(speakers_[example.id] +
                                 front_end_.speed_index(*example.key) * std::ssize(data_.speakers_))};
  }

 private:
  ClipLength crop() const { return {data_.crop_samples_, static_cast<int32_t>(front_end_.rate())}; }

  void compute_features(const Example& example, std::span<float> input) const override {
    const Key key = *example.key;
    std::vector<float> samples(data_.crop_samples_);
    read_crop(clip(example.id), front_end_.rate(), front_end_.speeds()[front_end_.speed_index(key)],
              key.named("crop"), samples);
    corrupt(samples, key.named("corruption"));
    front_end_.compute(samples, key, input);
  }

  // With both lists: reverberation, noise, or one after the other, each as often.
  void corrupt(std::span<float> samples, Key key) const {
    const Corruption& how = data_.corruption_;
    if (key.uniform() >= how.share) return;
    const int64_t left_out = noises_ && rooms_ ? key.named("kind").below(3) : -1;
    const auto any_of = [&](const Index& list, const char* name) {
      return list.clip(key.named(name).below(list.size()));
    };
    if (rooms_ && left_out != 0) add_reverberation(samples, front_end_.rate(), any_of(*rooms_, "room"));
    if (noises_ && left_out != 1) {
      add_noise(samples, front_end_.rate(), any_of(*noises_, "noise"),
                std::lerp(how.least_snr, how.most_snr, key.named("snr").uniform()), key.named("place"));
    }
  }

  void add_own_faults(std::vector<Fault>& faults) const override {
    for (const std::optional<Index>& list : {noises_, rooms_}) {
      if (list) std::ranges::copy(list->faults(), std::back_inserter(faults));
    }
    if (data_.speakers_.size() == 1) {
      faults.push_back(
          {name(), 0,
           concat(name(), ": has only one speaker, ", excerpt(data_.speakers_.front()),
                  ", but training tells speakers apart and needs at least two. Check its speaker labels.")});
    }
    for (int64_t example = 0; example < size(); ++example) {
      if (speakers_[example] >= 0) continue;
      faults.push_back(
          fault(example, concat("the speaker ", excerpt(index_.speaker(example)),
                                " is not one that this run was trained on. Train into another `out`.")));
    }
  }

  const SpeakerData& data_;
  std::optional<Index> noises_, rooms_;
  std::vector<int32_t> speakers_;
};

SpeakerData::SpeakerData(Settings& settings, const Host& host)
    : host_(host),
      front_end_(settings),
      corpus_(settings, Needs::kSpeaker),
      crop_samples_(
          std::llround(settings.number("crop", 3, 0.01, 60) * static_cast<double>(front_end_.rate()))),
      corruption_{settings.path("augment.noise"), settings.path("augment.reverb"),
                  settings.number("augment.corrupted_share", 0.8, 0, 1),
                  settings.number("augment.least_snr", 0, -50, 100),
                  settings.number("augment.most_snr", 15, -50, 100)},
      trials_(settings.path("data.trials")) {}

Index SpeakerData::index_of(const Path& manifest, Needs needs) const {
  CorpusOptions options = corpus_;
  options.needs = needs;
  return open_index(manifest, options, host_);
}

void SpeakerData::learn_speakers(const Path& manifest) {
  training_ = index_of(manifest, Needs::kSpeaker);
  std::unordered_set<std::string> seen;
  for (int64_t example = 0; example < training_->size(); ++example) {
    if (const auto [speaker, is_new] = seen.insert(training_->speaker(example)); is_new)
      speakers_.push_back(*speaker);
  }
}

bool SpeakerData::number_speakers_as(const Path& run_folder) {
  std::vector<std::string> own = std::move(speakers_);
  load_speakers(run_folder);
  const bool same =
      std::unordered_set(own.begin(), own.end()) == std::unordered_set(speakers_.begin(), speakers_.end());
  if (!same) speakers_ = std::move(own);
  return same;
}

void SpeakerData::load_speakers(const Path& run_folder) {
  const Path file = stored_file(run_folder, kSpeakersStem);
  const auto names = nlohmann::json::parse(read_file(file), nullptr, false);
  if (!names.is_array() || !std::ranges::all_of(names, &nlohmann::json::is_string))
    throw InputError(file.string(), ": is damaged. Restore it from a copy.");
  speakers_ = names.get<std::vector<std::string>>();
}

void SpeakerData::save_speakers(const Path& run_folder) const {
  store_file(run_folder, kSpeakersStem, ".json", nlohmann::json(speakers_).dump(1) + "\n");
}

std::unique_ptr<Dataset> SpeakerData::open(const DataSource& source, int64_t fewest_frames,
                                           int64_t embedding_width) {
  if (source.purpose == Purpose::kTrain) {
    const Index index = training_ ? *training_ : index_of(source.manifest, Needs::kSpeaker);
    auto crops = std::make_unique<Crops>(*this, index.without(source.left_out));
    if (crops->largest_size(0).input < fewest_frames)
      throw InputError("crop gives ", crops->largest_size(0).input, " frames, but the model needs ",
                       fewest_frames, ". Lengthen it.");
    return crops;
  }
  UtteranceCheck check = [fewest_frames](const Utterance& utterance) {
    if (utterance.fewest_frames >= fewest_frames) return std::string();
    return concat("has ", utterance.fewest_frames, " frames, but the model needs ", fewest_frames,
                  ". Leave it out.");
  };
  if (!source.given.empty()) return audio_files(front_end_, std::move(check), source.given);
  const bool scored = source.purpose == Purpose::kEvaluate;
  const Index index = index_of(source.manifest, scored && trials_.empty() ? Needs::kSpeaker : Needs::kAudio)
                          .without(source.left_out);
  if (!scored) return std::make_unique<IndexedSpeech>(front_end_, std::move(check), index);
  return std::make_unique<TrialSet>(front_end_, std::move(check), index,
                                    Trials(index, trials_, corpus_.encoding), embedding_width);
}

const Trials& SpeakerData::trials_of(const Dataset& dataset) {
  return dynamic_cast<const TrialSet&>(dataset).trials;
}

}  // namespace voxfit
