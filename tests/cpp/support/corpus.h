#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "support/scratch_folder.h"
#include "support/wav.h"
#include "voxfit/data/index.h"

namespace voxfit {

using Needs = CorpusOptions::Needs;

inline CorpusOptions needing(Needs needs) {
  CorpusOptions options;
  options.needs = needs;
  return options;
}

inline std::vector<float> samples_of(const Clip& clip, int64_t first = 0, int64_t count = -1) {
  std::vector<float> samples;
  read_clip(clip, first, count < 0 ? clip.length.samples : count,
            [&](std::span<const float> block) { samples.insert(samples.end(), block.begin(), block.end()); });
  return samples;
}

// A folder with a.wav (1600 samples) and b.wav (3200), which is the working folder while a test runs.
class CorpusTest : public ::testing::Test {
 protected:
  CorpusTest() {
    folder.write("a.wav", wav_bytes(white_noise({1}, 1600)));
    folder.write("b.wav", wav_bytes(white_noise({2}, 3200)));
    current_path(folder.path());
  }
  ~CorpusTest() override { current_path(earlier_folder_); }

  static Index open(const Path& corpus, Needs needs = Needs::kText) {
    return Index::open(corpus, 2, {}, needing(needs));
  }

  void copy_clip(const Path& from, const Path& to) const { folder.write(to, read_file(folder / from)); }

  // "id|samples|speaker|text" for each example.
  static std::vector<std::string> rows(const Index& index) {
    std::vector<std::string> all;
    all.reserve(index.size());
    for (int64_t at = 0; at < index.size(); ++at)
      all.push_back(
          concat(index.id(at), "|", index.length(at).samples, "|", index.speaker(at), "|", index.text(at)));
    return all;
  }

  // "file:line kind" for each fault.
  static std::vector<std::string> faults(const Index& index) {
    std::vector<std::string> all;
    for (const Fault& fault : index.faults()) all.push_back(fault.where() + " " + fault.kind);
    return all;
  }

  static std::vector<std::string> notices(const Index& index) {
    std::vector<std::string> all;
    index.list_notices([&](const Fault& notice) { all.push_back(notice.where() + " " + notice.kind); });
    return all;
  }

  static auto refusal(const std::string& part) {
    return ::testing::ThrowsMessage<InputError>(::testing::HasSubstr(part));
  }

  ScratchFolder folder;

 private:
  Path earlier_folder_ = std::filesystem::current_path();
};

}  // namespace voxfit
