#pragma once

#include "voxfit/models/ecapa/trials.h"
#include "voxfit/task/speech_datasets.h"

namespace voxfit {

// The side of a speaker model that faces the data: its front end and classes, random crops to train on, and
// whole utterances to embed.
class SpeakerData {
 public:
  // Reads `features.*`, `augment.*`, `crop`, `data.trials` and how to read a corpus.
  SpeakerData(Settings& settings, const Host& host);

  // Speakers are numbered as they first appear. Speaker s at the ith of the speeds is class s + i * speakers.
  void learn_speakers(const Path& manifest);
  // After that: takes the run's order, if it had the same speakers.
  bool number_speakers_as(const Path& run_folder);
  void load_speakers(const Path& run_folder);
  void save_speakers(const Path& run_folder) const;

  int64_t bins() const { return front_end_.width(); }
  int64_t classes() const { return std::ssize(speakers_) * std::ssize(front_end_.speeds()); }

  // It must not outlive this object. The model needs `fewest_frames`.
  std::unique_ptr<Dataset> open(const DataSource& source, int64_t fewest_frames, int64_t embedding_width);

  // Of a dataset that was opened for evaluation.
  static const Trials& trials_of(const Dataset& dataset);

 private:
  class Crops;

  struct Corruption {
    Path noise, reverb;
    double share, least_snr, most_snr;
  };

  Index index_of(const Path& manifest, CorpusOptions::Needs needs) const;

  const Host& host_;
  FrontEnd front_end_;
  CorpusOptions corpus_;
  int64_t crop_samples_;
  Corruption corruption_;
  Path trials_;
  std::vector<std::string> speakers_;
  std::optional<Index> training_;
};

}  // namespace voxfit
