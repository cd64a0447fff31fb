#include "voxfit/train/step_runner.h"

#include <nlohmann/json.hpp>
#include <numeric>
#include <unordered_map>

#include "voxfit/memory/card.h"
#include "voxfit/ops/buffers.h"
#include "voxfit/ops/cpu/threads.h"

namespace voxfit {

double StepResult::loss_sum() const {
  return std::accumulate(outcome.losses.begin(), outcome.losses.end(), 0.0);
}

StepRunner::StepRunner(Task& task, Hardware hardware, const Plan& plan, int64_t least_activations,
                       int loader_threads, const Host& host, Team& team)
    : task_(task),
      hardware_(hardware),
      limits_(plan.limits),
      least_activations_(least_activations),
      loader_threads_(loader_threads),
      host_(host),
      team_(team) {
  for (Tensor& slot : slots_) {
    slot = allocate_shared({limits_.input_bytes / int64_t{sizeof(float)}}, at::kFloat, hardware.device);
    fill_zero(Device::kCpu, slot);
  }
}

std::optional<StepResult> StepRunner::run(const Survey& survey, Progress progress, double loss_scale) {
  if (hardware_.device == Device::kCuda) card::renew_claim();
  const Purpose purpose = survey.workload.purpose;
  if (purpose == Purpose::kTrain && team_.size() > 1 && !buckets_)
    buckets_.emplace(team_, task_.parameters(), survey);
  constexpr int kTriesAtTheFloor = 3;
  for (int tries_left = kTriesAtTheFloor;;) {
    if (std::exchange(loading_, nullptr) != &survey || loading_after_ != progress.consumed)
      start_loading(survey, progress);
    const Delivery* first = loader_->next();
    if (first == nullptr) return {};

    if (MeasuredModel* model = task_.measured()) model->restore_buffers();
    StepResult result{*first->step};
    std::optional<std::string> failure;
    team_.set_computing(true);
    try {
      run_share(first, purpose, loss_scale, result);
    } catch (const OutOfMemory& error) {
      failure = error.what();
    }
    team_.set_computing(false);
    if (purpose == Purpose::kTrain && buckets_) buckets_->finish();
    if (gather(result, purpose, failure.has_value())) {
      loading_ = &survey;
      loading_after_ = result.step.after().consumed;
      return result;
    }
    if (purpose == Purpose::kTrain) fill_zero(hardware_.device, task_.parameters().gradients());
    if (failure) lower_limits(*failure, tries_left);
  }
}

void StepRunner::lower_limits(const std::string& failure, int& tries_left) {
  if (limits_.ceiling == least_activations_ && --tries_left == 0) {
    throw DoesNotFit("Out of memory even one example at a time: ", failure,
                     ". Something else is using the memory that the plan counted on.");
  }
  limits_.room = limits_.ceiling = std::max(least_activations_, limits_.ceiling / 4 * 3);
  host_.notice(concat("Out of memory (", failure, "). Doing the step again with ",
                      format_bytes(limits_.ceiling), " for activations; nothing is lost."));
}

// All take the leader's cost model. A worker is slower for having fewer threads, or for recomputing: a third
// for each block, as the backward pass takes twice as long as the forward.
Sharing StepRunner::agree_on_sharing(const Survey& survey) const {
  const DryRuns& dry_runs = survey.dry_runs;
  if (team_.size() == 1) return {dry_runs.cost_model(), dry_runs.group_size()};
  const CostModel own = team_.leads() ? dry_runs.cost_model() : CostModel{};
  std::array terms{own.per_example, own.per_input, own.per_target, own.per_pair};
  team_.sum(terms);
  double recomputed = 0;
  const std::vector<Example>& sample = survey.first_steps.front().examples;
  for (const MicroBatch& batch : Packer(dry_runs, limits_).split(sample))
    recomputed += batch.strategy.recomputed_blocks * static_cast<double>(batch.examples.size()) /
                  static_cast<double>(sample.size());
  const double speed = (hardware_.device == Device::kCpu ? cpu::thread_count() : 1) /
                       (1 + recomputed / 3 / std::max(dry_runs.blocks(), 1));
  return {{terms[0], terms[1], terms[2], terms[3]}, dry_runs.group_size(), team_.each(speed)};
}

void StepRunner::start_loading(const Survey& survey, Progress progress) {
  loader_.reset();
  const auto split = [this, &survey, sharing = agree_on_sharing(survey),
                      packer = std::make_shared<Packer>(survey.dry_runs, limits_)](const Step& step) {
    std::vector<MicroBatch> batches;
    for (const std::vector<Example>& list : sharing.share_of(step.examples, team_.rank()))
      std::ranges::move(packer->split(list), std::back_inserter(batches));
    // A worker without a share still takes part in the step.
    if (batches.empty()) return std::vector<MicroBatch>(1);
    const std::shared_ptr<const StepContext> context = task_.context_for(survey.workload.steps, step);
    for (MicroBatch& batch : batches) batch.context = context;
    return batches;
  };
  loader_ = std::make_unique<Loader>(survey.workload.steps, progress, split, slots_, task_.input_width(),
                                     loader_threads_);
}

void StepRunner::run_share(const Delivery* first, Purpose purpose, double loss_scale, StepResult& result) {
  std::unordered_map<int64_t, size_t> places;  // no step holds an example twice
  for (const Example& example : result.step.examples) {
    places.emplace(example.id, places.size());
    result.denominator += task_.loss_denominator(example);
  }
  result.outcome.losses.resize(places.size());
  result.outcome.outputs.resize(places.size());
  for (const Delivery* delivery = first; !delivery->batch.examples.empty(); delivery = loader_->next()) {
    const MicroBatch& batch = delivery->batch;
    Outcome part =
        run_micro_batch(task_, hardware_, purpose, batch, static_cast<float>(loss_scale / result.denominator),
                        delivery->parts_left == 0 && buckets_ ? &*buckets_ : nullptr);
    for (size_t index = 0; index < batch.examples.size(); ++index) {
      const size_t place = places.at(batch.examples[index].id);
      if (!part.losses.empty()) result.outcome.losses[place] = part.losses[index];
      if (!part.outputs.empty()) result.outcome.outputs[place] = std::move(part.outputs[index]);
    }
    ++result.micro_batches;
    if (delivery->parts_left == 0) break;
  }
}

// Gives every worker the whole step's results. False if any of them failed.
bool StepRunner::gather(StepResult& result, Purpose purpose, bool failed) const {
  if (team_.size() == 1) return !failed;
  auto& [losses, outputs] = result.outcome;
  std::vector<double> sums(losses.begin(), losses.end());
  sums.insert(sums.end(), {static_cast<double>(result.micro_batches), failed ? 1.0 : 0.0});
  team_.sum(sums);
  if (sums.back() > 0) return false;
  result.micro_batches = std::llround(sums[losses.size()]);
  std::transform(sums.begin(), sums.end() - 2, losses.begin(),
                 [](double loss) { return static_cast<float>(loss); });
  if (purpose == Purpose::kTrain) return true;

  Json own = Json::array();
  for (size_t place = 0; place < outputs.size(); ++place) {
    if (!outputs[place].text.empty() || !outputs[place].embedding.empty())
      own.push_back({place, outputs[place].text, outputs[place].embedding});
  }
  const std::vector<uint8_t> packed = Json::to_cbor(own);
  for (const std::string& part : team_.each(std::string(packed.begin(), packed.end()))) {
    for (const Json& entry : Json::from_cbor(part))
      outputs.at(entry[0]) = {.text = entry[1], .embedding = entry[2].get<std::vector<float>>()};
  }
  return true;
}

}  // namespace voxfit
