#include "voxfit/train/overview.h"

#include <algorithm>

#include "voxfit/train/json_files.h"

namespace voxfit {
namespace {

// Equal bins from zero to the longest. Null for blocks of text, which are all alike.
Json length_histogram(const Dataset& dataset) {
  constexpr int64_t kBins = 40;
  double longest = 0;
  for (int64_t id = 0; id < dataset.size(); ++id) longest = std::max(longest, dataset.extent(id));
  if (longest == 0) return {};
  std::vector<int64_t> counts(kBins);
  for (int64_t id = 0; id < dataset.size(); ++id)
    ++counts[std::min(kBins - 1, static_cast<int64_t>(dataset.extent(id) / longest * kBins))];
  return {{"longest", longest}, {"counts", counts}};
}

const char* name_of(WorkUnit unit) {
  if (unit == WorkUnit::kSeconds) return "seconds";
  return unit == WorkUnit::kTokens ? "tokens" : "counts";
}

}  // namespace

Overview::Overview(const RunFolder& run) : file_(run.overview()) {
  if (exists(file_)) content_ = Json::parse(read_file(file_), nullptr, false);
  if (!content_.is_object()) content_ = Json::object();
}

void Overview::note_start(int64_t step, int64_t bound_bytes, int64_t budget_bytes, const Dataset& training) {
  Json plans = Json::array();
  for (const Json& plan : content_["plans"]) {
    if (plan.contains("after_step") && plan["after_step"] < step) plans.push_back(plan);
  }
  plans.push_back({{"after_step", step}, {"peak_bytes", bound_bytes}, {"memory_bytes", budget_bytes}});
  content_.update({{"plans", plans},
                   {"work", name_of(training.work_unit())},
                   {"examples", training.size()},
                   {"lengths", length_histogram(training)}});
  write_json(file_, content_);
}

void Overview::note_samples(int64_t step, const Json& samples) {
  if (samples.empty()) return;
  content_.update({{"samples_step", step}, {"samples", samples}});
  write_json(file_, content_);
}

}  // namespace voxfit
