#include "voxfit/eval/transducer_search.h"

#include <span>
#include <utility>

#include "voxfit/eval/prefixes.h"

namespace voxfit {
namespace {

using kernels::Choice;
using Extensions = TransducerScorer::Extensions;

// Most frames emit nothing, and the state stays the same through them, so greedy search scores this many at
// once.
constexpr int kGreedyWindow = 8;

void add(Extensions& extensions, int32_t from, int32_t to, int32_t label) {
  extensions.from.push_back(from);
  extensions.to.push_back(to);
  extensions.labels.push_back(label);
}

struct Queries {
  std::vector<int32_t> frames, slots;

  void add(int32_t frame, int32_t slot) {
    frames.push_back(frame);
    slots.push_back(slot);
  }
};

// An utterance's search asks for scores and then reads them, until it asks for none.
class Greedy {
 public:
  Greedy(const TransducerSearch& search, int32_t first_slot, int32_t first_frame, int32_t end_frame)
      : most_symbols_(search.most_symbols), slot_(first_slot), frame_(first_frame), end_(end_frame) {}

  void ask(Queries& queries) const {
    for (int32_t frame = frame_; frame < std::min(end_, frame_ + kGreedyWindow); ++frame)
      queries.add(frame, slot_);
  }

  void read(std::span<const Choice> choices, int count, Extensions& extensions) {
    for (; !choices.empty(); choices = choices.subspan(1 + count), ++frame_, symbols_ = 0) {
      if (symbols_ == most_symbols_ || !(choices[1].score > choices[0].score)) continue;
      ++symbols_;
      labels_.push_back(choices[1].label);
      add(extensions, slot_, slot_, choices[1].label);
      return;
    }
  }

  std::vector<Candidate> candidates() const { return {{labels_}}; }

 private:
  int most_symbols_, symbols_ = 0;
  int32_t slot_, frame_, end_;
  std::vector<int32_t> labels_;
};

// Frame by frame. In each round of a frame, every active hypothesis ends the frame with a blank, where it is
// summed with any other way to the same labels; and the best extensions that could still matter become
// active.
class Beam {
 public:
  Beam(const TransducerSearch& search, int32_t first_slot, int32_t first_frame, int32_t end_frame)
      : search_(search),
        first_slot_(first_slot),
        frame_(first_frame),
        end_(end_frame),
        active_{{{}, 0, first_slot}} {}

  void ask(Queries& queries) const {
    if (frame_ == end_) return;
    for (const Hypothesis& hypothesis : active_) queries.add(frame_, hypothesis.slot);
  }

  void read(std::span<const Choice> choices, int count, Extensions& extensions) {
    if (frame_ == end_) return;
    std::vector<Hypothesis> longer;
    for (const Hypothesis& hypothesis : active_) {
      end_frame({hypothesis.prefix, hypothesis.score + choices[0].score, hypothesis.slot});
      for (const Choice choice : choices.subspan(1, count)) {
        longer.push_back(
            {hypothesis.prefix.extended(choice.label), hypothesis.score + choice.score, hypothesis.slot});
      }
      choices = choices.subspan(1 + count);
    }
    keep_best(ended_, search_.beam, &Hypothesis::score);
    keep_best(longer, search_.beam, &Hypothesis::score);
    const double floor =
        std::ssize(ended_) == search_.beam ? ended_.back().score : ended_.front().score - kSearchMargin;
    std::erase_if(longer, [&](const Hypothesis& hypothesis) { return !(hypothesis.score >= floor); });

    if (longer.empty() || symbols_++ == search_.most_symbols) {
      active_ = std::exchange(ended_, {});
      symbols_ = 0;
      ++frame_;
      return;
    }
    int32_t slot = first_slot_;
    for (Hypothesis& hypothesis : longer) {
      while (std::ranges::count(active_, slot, &Hypothesis::slot) +
                 std::ranges::count(ended_, slot, &Hypothesis::slot) >
             0)
        ++slot;
      add(extensions, hypothesis.slot, slot, hypothesis.prefix.last());
      hypothesis.slot = slot++;
    }
    active_ = std::move(longer);
  }

  std::vector<Candidate> candidates() const {
    std::vector<Candidate> all;
    all.reserve(active_.size());
    for (const Hypothesis& hypothesis : active_)
      all.push_back({hypothesis.prefix.labels(), hypothesis.score});
    return all;
  }

 private:
  struct Hypothesis {
    Prefix prefix;
    double score;
    int32_t slot;
  };

  void end_frame(const Hypothesis& hypothesis) {
    const auto same = std::ranges::find(ended_, hypothesis.prefix, &Hypothesis::prefix);
    if (same == ended_.end()) {
      ended_.push_back(hypothesis);
    } else {
      same->score = kernels::log_add(same->score, hypothesis.score);
    }
  }

  TransducerSearch search_;
  int32_t first_slot_, frame_, end_;
  int symbols_ = 0;
  std::vector<Hypothesis> active_, ended_;
};

template <class Utterance>
std::vector<std::vector<Candidate>> search_together(const TransducerSearch& search, TransducerScorer& scorer,
                                                    const std::vector<int32_t>& offsets, int count) {
  std::vector<Utterance> utterances;
  Extensions extensions;
  for (size_t index = 0; index + 1 < offsets.size(); ++index) {
    const auto slot = static_cast<int32_t>(index * search.slots());
    utterances.emplace_back(search, slot, offsets[index], offsets[index + 1]);
    add(extensions, slot, slot, kernels::kBlank);
  }
  while (true) {
    Queries queries;
    std::vector<size_t> starts{0};
    for (const Utterance& utterance : utterances) {
      utterance.ask(queries);
      starts.push_back(queries.frames.size() * (1 + count));
    }
    if (queries.frames.empty()) break;
    if (!extensions.labels.empty()) scorer.extend(std::exchange(extensions, {}));
    const std::vector<Choice> choices = scorer.score(queries.frames, queries.slots, count);
    for (size_t index = 0; index < utterances.size(); ++index) {
      utterances[index].read(std::span(choices).subspan(starts[index], starts[index + 1] - starts[index]),
                             count, extensions);
    }
  }
  std::vector<std::vector<Candidate>> candidates(utterances.size());
  std::ranges::transform(utterances, candidates.begin(), &Utterance::candidates);
  return candidates;
}

}  // namespace

int TransducerSearch::pairs() const { return beam == 1 ? kGreedyWindow : beam; }

std::vector<std::vector<Candidate>> TransducerSearch::run(TransducerScorer& scorer,
                                                          const std::vector<int32_t>& offsets,
                                                          int count) const {
  return beam == 1 ? search_together<Greedy>(*this, scorer, offsets, count)
                   : search_together<Beam>(*this, scorer, offsets, count);
}

}  // namespace voxfit
