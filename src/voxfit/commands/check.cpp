#include <bit>
#include <iomanip>

#include "voxfit/commands/verbs.h"
#include "voxfit/data/corpus_review.h"

namespace voxfit::verbs {

namespace {

// How many examples last under 1 s, from 1 to 2 s, from 2 to 4 s and so on, from the shortest to the longest.
Json length_histogram(const Dataset& dataset) {
  std::vector<int64_t> counts;
  for (int64_t example = 0; example < dataset.size(); ++example) {
    const size_t bin = std::bit_width(static_cast<uint64_t>(dataset.seconds(example)));
    counts.resize(std::max(counts.size(), bin + 1));
    ++counts[bin];
  }
  Json bins = Json::array();
  for (size_t bin = 0; bin < counts.size(); ++bin) {
    const int64_t to = int64_t{1} << bin;
    if (counts[bin] > 0 || !bins.empty())
      bins.push_back({{"from", to / 2}, {"to", to}, {"examples", counts[bin]}});
  }
  return bins;
}

std::string draw(const Json& histogram, int64_t examples) {
  constexpr int64_t kWidth = 40;
  std::string text;
  for (const Json& bin : histogram) {
    const int64_t count = bin["examples"];
    text += concat("\n", std::setw(14), concat(bin["from"], " to ", bin["to"], " s"), std::setw(9), count,
                   count > 0 ? " " : "", std::string((kWidth * count + examples - 1) / examples, '#'));
  }
  return text;
}

// Adds the dataset's figures to `result`, and returns them as text.
std::string summarize(const Dataset& dataset, Json& result) {
  double seconds = 0;
  for (int64_t example = 0; example < dataset.size(); ++example) seconds += dataset.seconds(example);
  result.update({{"examples", dataset.size()}, {"seconds", seconds}});
  if (dataset.block() > 0) {
    return concat(dataset.name(), ": ", dataset.size(), " blocks of ", dataset.block(), " from ",
                  dataset.text_length(), " tokens");
  }
  const int64_t speakers = dataset.corpus() != nullptr ? count_speakers(*dataset.corpus()) : 0;
  const double unknown = dataset.unknown_share();
  result.update({{"speakers", speakers}, {"unknown_share", unknown}, {"lengths", length_histogram(dataset)}});
  return concat(
      dataset.name(), ": ", counted(dataset.size(), "example"), ", ", format_seconds(seconds),
      speakers > 0 ? ", " + counted(speakers, "speaker") : "",
      unknown > 0 ? concat(", ", std::setprecision(3), 100 * unknown, "% of the tokens unknown") : "",
      draw(result["lengths"], dataset.size()));
}

Json to_list(const std::vector<Fault>& faults) {
  Json list = Json::array();
  for (const Fault& fault : faults) list.push_back(to_json(fault));
  return list;
}

}  // namespace

void add_faults(const FaultyData& error, Reply& reply) {
  reply.status = kBadInput;
  reply.result["error"] = error.what();
  reply.result["faults"] = to_list(error.faults);
}

Reply check(const Request& request, const Host& host) {
  Reply reply{
      .result = {{"examples", 0}, {"seconds", 0}, {"faults", Json::array()}, {"notices", Json::array()}}};
  Session session(request, host);
  std::optional<Fault> unreadable;
  try {
    session.open_training_data(request.run);
  } catch (const UnreadableLine& error) {
    unreadable = error.fault;
  } catch (const InputError& error) {
    unreadable = {(session.training ? session.options.valid : session.options.train).string(), 0,
                  error.what()};
  }
  std::vector<Fault> faults = session.checks.faults();
  if (unreadable) faults.push_back(*unreadable);

  const auto say = [&](const std::string& text) { reply.text += reply.text.empty() ? text : "\n" + text; };
  if (session.training) say(summarize(*session.training, reply.result));
  if (session.other) say(summarize(*session.other, reply.result["valid"]));
  const FaultGroups notices = notices_of(session.training.get(), session.other.get());
  for (const auto& [kind, count, first] : notices.groups())
    reply.result["notices"].push_back({{"kind", kind}, {"count", count}, {"first", to_list(first)}});
  if (notices.count() > 0) say(counted(notices.count(), "notice") + ":" + notices.text());
  reply.result["left_out"] = to_list(session.checks.left_out());
  if (const std::string skipped = session.checks.put_aside_left_out(); !skipped.empty()) say(skipped);

  if (!faults.empty()) {
    add_faults(FaultyData(std::move(faults)), reply);
  } else {
    say(reply.result["left_out"].empty() ? "No faults." : "No other faults.");
  }
  return reply;
}

}  // namespace voxfit::verbs
