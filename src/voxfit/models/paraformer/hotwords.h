#pragma once

#include <span>
#include <unordered_map>

#include "voxfit/models/paraformer/tokens.h"
#include "voxfit/nn/encoder.h"
#include "voxfit/task/task.h"

namespace voxfit {

// Hotwords, each as its tokens. The last is always the start token alone, which stands for "none of these".
using HotwordList = std::vector<std::vector<int32_t>>;

// The hotwords of a step in training. Parts of its transcripts are cut out as FunASR's AudioDatasetHotword
// does, and each example gets those of its whole group, so most are not its own.
class DrawnHotwords {
 public:
  DrawnHotwords(const Dataset& dataset, const Step& step, int64_t group_size);

  const HotwordList& list_of(const Example& example) const { return lists_[places_.at(example.id).list]; }
  bool is_in_a_hotword(const Example& example, int64_t position) const;

  // No list of such a group has more words or longer ones.
  static HotwordList largest(int64_t group_size);

 private:
  struct Place {
    size_t list;
    std::vector<kernels::Span> spans;
  };

  std::vector<HotwordList> lists_;
  std::unordered_map<int64_t, Place> places_;
};

// From the `decode.hotwords` setting: a .txt file with one on each line, or words with spaces between.
HotwordList listed_hotwords(const std::string& setting, const ParaformerTokens& vocabulary);

// Makes a vector of each hotword: an LSTM's state after its last token.
struct HotwordEncoder {
  struct Encoded {
    Var vectors;                             // of each distinct list once, in fp32
    std::vector<std::vector<int32_t>> rows;  // of each example's hotwords among those

    // A sequence for each example.
    Sequences for_examples(Pass& pass, const Packing& like) const;
  };

  // `lists` has each example's.
  Encoded operator()(Pass& pass, const std::vector<const HotwordList*>& lists) const;

  const Parameter* embedding = nullptr;
  std::vector<LstmLayer> layers;
};

}  // namespace voxfit
