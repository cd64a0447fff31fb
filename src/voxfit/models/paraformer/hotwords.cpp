#include "voxfit/models/paraformer/hotwords.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "voxfit/base/text.h"
#include "voxfit/data/line_reader.h"
#include "voxfit/ops/elementwise.h"
#include "voxfit/ops/rearrange.h"

namespace voxfit {

namespace {

constexpr int64_t kShortestDrawn = 2;
constexpr int64_t kLongestDrawn = 8;

std::vector<kernels::Span> draw_spans(Key key, int64_t length) {
  constexpr double kShareWithOne = 0.75;
  constexpr double kShareOfThoseWithTwo = 0.1;
  if (length < kShortestDrawn || key.named("any").uniform() >= kShareWithOne) return {};
  uint64_t draws = 0;
  const auto between = [&](int64_t least, int64_t most) {
    return least + key.at(draws++).below(most - least + 1);
  };
  const auto span_from = [&](int64_t earliest, int64_t latest, int64_t longest) {
    const int64_t begin = between(earliest, latest);
    return kernels::Span{begin, between(begin + kShortestDrawn, std::min(length, begin + longest))};
  };
  if (length <= kLongestDrawn + 2 * kShortestDrawn || key.named("two").uniform() >= kShareOfThoseWithTwo)
    return {span_from(0, length - kShortestDrawn, kLongestDrawn)};
  const kernels::Span first = span_from(0, length / 3, std::min(kLongestDrawn, length / 2));
  return {first, span_from(first.end, length - kShortestDrawn, kLongestDrawn)};
}

}  // namespace

DrawnHotwords::DrawnHotwords(const Dataset& dataset, const Step& step, int64_t group_size) {
  for (const std::vector<Example>& group : groups_of(step.examples, group_size)) {
    HotwordList& list = lists_.emplace_back();
    for (const Example& example : group) {
      const std::vector<int32_t> tokens = dataset.target(example.id);
      const Key key = example.key.value_or(Key{}.at(example.id)).named("hotwords");
      const Place& place = places_[example.id] = {lists_.size() - 1, draw_spans(key, std::ssize(tokens))};
      for (const kernels::Span span : place.spans)
        list.emplace_back(tokens.begin() + span.begin, tokens.begin() + span.end);
    }
    list.push_back({kStartToken});
  }
}

bool DrawnHotwords::is_in_a_hotword(const Example& example, int64_t position) const {
  return std::ranges::any_of(places_.at(example.id).spans, [&](kernels::Span span) {
    return position >= span.begin && position < span.end;
  });
}

HotwordList DrawnHotwords::largest(int64_t group_size) {
  return {static_cast<size_t>(2 * group_size + 1), std::vector<int32_t>(kLongestDrawn)};
}

HotwordList listed_hotwords(const std::string& setting, const ParaformerTokens& vocabulary) {
  constexpr size_t kMostHotwords = 10'000;
  constexpr size_t kMostTokens = 100;
  HotwordList list;
  const auto add = [&](const std::string& where, std::string_view text) {
    const std::vector<int32_t>& tokens = list.emplace_back(vocabulary.encode(normalize_text(text)));
    if (list.size() > kMostHotwords)
      throw InputError(where, "is past the limit of ", kMostHotwords, " hotwords.");
    if (tokens.empty() || tokens.size() > kMostTokens)
      throw InputError(where, excerpt(text), " has ", tokens.size(),
                       " tokens, but a hotword needs from 1 to ", kMostTokens, ".");
    if (std::ranges::any_of(tokens, [&](int32_t id) { return vocabulary.is_unknown(id); }))
      throw InputError(where, "the model's tokens cannot spell ", excerpt(text),
                       ", so it could never be heard. Leave it out.");
  };
  if (lower_case(setting).ends_with(".txt")) {
    LineReader lines(setting);
    while (const std::optional<Line> line = lines.next_filled()) add(lines.where(line->number), line->text);
  } else {
    const std::string words = normalize_text(setting);
    for (const std::string_view word : split_words(words)) add("decode.hotwords: ", word);
  }
  list.push_back({kStartToken});
  return list;
}

HotwordEncoder::Encoded HotwordEncoder::operator()(Pass& pass,
                                                   const std::vector<const HotwordList*>& lists) const {
  Encoded encoded;
  std::map<const HotwordList*, int32_t> first_words;
  std::vector<int32_t> tokens;
  std::vector<int32_t> last_rows;
  std::vector<int64_t> lengths;
  for (const HotwordList* list : lists) {
    const auto [entry, is_new] = first_words.emplace(list, static_cast<int32_t>(lengths.size()));
    std::vector<int32_t>& rows = encoded.rows.emplace_back(list->size());
    std::iota(rows.begin(), rows.end(), entry->second);
    for (size_t word = 0; is_new && word < list->size(); ++word) {
      std::ranges::copy((*list)[word], std::back_inserter(tokens));
      lengths.push_back(std::ssize((*list)[word]));
      last_rows.push_back(static_cast<int32_t>(tokens.size() - 1));
    }
  }
  const Packing words(pass.device, lengths, std::vector<Key>(lengths.size()));
  Var x = embed(pass, *embedding, tokens, pass.operand_type);
  for (const LstmLayer& layer : layers) x = lstm(pass, x, words, layer);
  encoded.vectors = pick_rows(pass, convert(pass, x, at::kFloat), last_rows);
  return encoded;
}

Sequences HotwordEncoder::Encoded::for_examples(Pass& pass, const Packing& like) const {
  std::vector<int32_t> all;
  std::vector<int64_t> lengths;
  for (const std::vector<int32_t>& own : rows) {
    std::ranges::copy(own, std::back_inserter(all));
    lengths.push_back(std::ssize(own));
  }
  return {pick_rows(pass, vectors, all), like.resized(lengths)};
}

}  // namespace voxfit
