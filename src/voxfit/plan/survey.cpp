#include "voxfit/plan/survey.h"

#include <algorithm>

#include "voxfit/plan/frontier.h"
#include "voxfit/plan/sharing.h"

namespace voxfit {
namespace {

constexpr size_t kSampledSteps = 4;
constexpr size_t kListedExamples = 5;

// Past this many, every example is taken at its largest, and unseen steps are split to fit those seen.
constexpr int64_t kMostVisits = 2'000'000;

ExampleSize mean_size(const Dataset& dataset) {
  ExampleSize total;
  for (int64_t example = 0; example < dataset.size(); ++example) {
    const ExampleSize size = dataset.size_of(example, {});
    total = {total.input + size.input, total.target + size.target};
  }
  return {total.input / dataset.size(), total.target / dataset.size()};
}

// Keeps the `count` items of highest rank, one for each identity.
template <class Item>
class Highest {
 public:
  explicit Highest(size_t count) : count_(count) {}

  void offer(double rank, int64_t identity, const Item& item) {
    if (entries_.size() == count_ && rank <= entries_.back().rank) return;
    if (const auto same = std::ranges::find(entries_, identity, &Entry::identity); same != entries_.end()) {
      if (same->rank >= rank) return;
      entries_.erase(same);
    }
    entries_.insert(std::ranges::upper_bound(entries_, rank, std::greater(), &Entry::rank),
                    {rank, identity, item});
    if (entries_.size() > count_) entries_.pop_back();
  }

  std::vector<Item> items() const {
    std::vector<Item> all;
    all.reserve(entries_.size());
    for (const Entry& entry : entries_) all.push_back(entry.item);
    return all;
  }

 private:
  struct Entry {
    double rank;
    int64_t identity;
    Item item;
  };
  size_t count_;
  std::vector<Entry> entries_;
};

}  // namespace

Survey::Survey(const Task& task, Hardware hardware, const Workload& work)
    : workload(work), dry_runs(task, hardware, work.purpose, mean_size(work.steps.dataset())) {
  Frontier frontier;
  Highest<Example> estimated(kListedExamples);
  Highest<Step> heaviest(kSampledSteps);
  const auto note = [&](const Example& example) {
    const double cost = dry_runs.cost(example.size);
    frontier.add(example);
    estimated.offer(cost, example.id, example);
    return cost;
  };

  std::optional<Step> step = work.steps.after(work.start);
  for (; step && step->before.consumed - work.start.consumed < kMostVisits;
       step = work.steps.after(step->after())) {
    double cost = 0;
    int64_t input = 0;
    for (const Example& example : step->examples) {
      cost += note(example);
      input += dry_runs.input_bytes(example.size);
    }
    if (const int64_t size = dry_runs.group_size(), count = std::ssize(step->examples); size > 0)
      largest_group = std::max(largest_group, ceil_div(count, ceil_div(count, size)));
    if (first_steps.size() < kSampledSteps) first_steps.push_back(*step);
    heaviest.offer(cost, step->before.steps, *step);
    largest_step_input = std::max(largest_step_input, std::min(input, input / work.workers * 3 / 2));
    input_share = std::max(input_share, static_cast<double>(input) / cost);
  }
  const Dataset& dataset = work.steps.dataset();
  for (int64_t id = 0; step && id < dataset.size(); ++id) note({.id = id, .size = dataset.largest_size(id)});
  if (step) largest_group = std::max(largest_group, dry_runs.group_size());
  heaviest_steps = heaviest.items();
  const Sharing evenly{dry_runs.cost_model(), dry_runs.group_size(), std::vector(work.workers, 1.0)};
  for (std::vector<Step>* sampled : {&first_steps, &heaviest_steps}) {
    for (Step& own : *sampled) {
      const auto lists = evenly.share_of(std::exchange(own.examples, {}), 0);
      for (const std::vector<Example>& list : lists)
        own.examples.insert(own.examples.end(), list.begin(), list.end());
    }
  }

  Highest<Demand> measured(kListedExamples);
  const auto measure = [&](const Example& example) {
    const int64_t least = dry_runs.least_bytes(unit_of(example));
    measured.offer(static_cast<double>(least), example.id, {example, least});
    largest_example_input =
        std::max(largest_example_input, largest_group * dry_runs.input_bytes(example.size));
  };
  for (const auto& [input, example] : frontier.examples()) measure(example);
  for (const Example& example : estimated.items()) measure(example);
  costliest = measured.items();
}

}  // namespace voxfit
