#include "voxfit/train/trainer.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iomanip>

#include "voxfit/memory/host.h"
#include "voxfit/ops/cpu/threads.h"
#include "voxfit/plan/overheads.h"
#include "voxfit/train/evaluation.h"
#include "voxfit/train/overview.h"
#include "voxfit/train/stop_signal.h"

namespace voxfit {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kStepsBeforeRaisingScale = 1000;
constexpr int kMostSkipsInARow = 5;

struct Stopped : std::exception {};

// The examples with a loss that is not finite or, if only the gradient is not, all of the step's.
std::string suspects(const Dataset& dataset, const StepResult& result, bool has_only_sums) {
  constexpr int kMostNamed = 8;
  const bool by_loss = !std::isfinite(result.loss_sum());
  std::string names = by_loss ? "the loss is not finite for " : "the gradient is not finite; the step holds ";
  if (by_loss && has_only_sums) names += "a micro-batch that holds ";
  int count = 0;
  for (size_t index = 0; index < result.step.examples.size(); ++index) {
    if (by_loss && std::isfinite(result.outcome.losses[index])) continue;
    if (count++ < kMostNamed)
      names += concat(count > 1 ? ", " : "", dataset.where(result.step.examples[index].id));
  }
  return count > kMostNamed ? concat(names, " and ", count - kMostNamed, " more") : names;
}

const char* speed_unit(WorkUnit unit) {
  if (unit == WorkUnit::kSeconds) return "x real time";
  return unit == WorkUnit::kTokens ? " tokens/s" : " a second";
}

class Loop {
 public:
  Loop(const Trainer& parts, TrainingState& state, bool saved)
      : parts_(parts),
        team_(parts.runner.team()),
        steps_(parts.training.workload.steps),
        state_(state),
        good_state_(state),
        saved_step_(saved ? state.progress.steps : -1),
        full_step_(std::ssize(steps_.after({}).value().examples)) {}

  Trainer::Summary run() {
    const StopSignal signal;
    try {
      if (saved_step_ > 0 && is_validation_due() && !was_validated()) validate();
      while (!is_last() && !is_told_to_stop()) {
        take_step();
        if (is_validation_due()) validate();
        tell_the_host();
        if (is_due(parts_.save_every) && skips_in_a_row_ == 0) save(state_);
      }
    } catch (const Stopped&) {  // NOLINT(bugprone-empty-catch): the save below is the response
    } catch (...) {
      if (parts_.writer != nullptr && !parts_.optimizer.is_sharded()) save_if_possible();
      throw;
    }
    save(state_);
    summary_.signal = StopSignal::received();
    return summary_;
  }

 private:
  struct Attempt {
    StepResult result;
    double norm;

    bool finite() const { return std::isfinite(norm) && std::isfinite(result.loss_sum()); }
  };

  bool is_last() const { return steps_.share_done(state_.progress) >= 1; }

  bool is_due(int64_t every) const {
    return state_.progress.steps % every == 0 ||
           (parts_.each_epoch && state_.progress.consumed % steps_.dataset().size() == 0);
  }

  bool is_validation_due() const {
    return parts_.validation != nullptr && (is_last() || is_due(parts_.valid_every));
  }

  bool was_validated() const {
    const bool logged = parts_.writer != nullptr && parts_.writer->folder().was_validated_at(saved_step_);
    return team_.sum(logged ? 1 : 0) > 0;
  }

  // A signal to any worker stops all, at the same step.
  bool is_told_to_stop() {
    const int own = StopSignal::received() == 0 && !host_goes_on_ ? kStoppedByHost : StopSignal::received();
    summary_.stopped_by = static_cast<int>(std::ranges::max(team_.each(own)));
    return summary_.stopped_by != 0;
  }

  void tell_the_host() {
    if (!parts_.host.on_step) return;
    Json line = summary_.last_step;
    if (is_validation_due()) line["valid"] = summary_.last_validation;
    const cpu::LibraryThreads threads;
    MeasuredModel* model = parts_.task.measured();
    if (model != nullptr) model->restore_buffers();
    host_goes_on_ = parts_.host.on_step(line);
    if (model != nullptr) model->keep_buffers();
  }

  // Each worker has moved its own, so all take the leader's.
  void keep_buffers() const {
    MeasuredModel* model = parts_.task.measured();
    if (model == nullptr) return;
    model->keep_buffers();
    const Parameters& parameters = parts_.task.parameters();
    const int64_t first = parameters.trained_size();
    if (const int64_t size = parameters.weights().numel() - first; size > 0)
      team_.broadcast(parameters.weights().narrow(0, first, size), 0);
  }

  // An overflow of fp16's gradient is cured by a lower scale, so the step is done again rather than lost.
  Attempt compute_gradient() {
    for (double scale = state_.loss_scale;; scale /= 2) {
      Attempt attempt{parts_.runner.run(parts_.training, state_.progress, scale).value(),
                      parts_.optimizer.gradient_norm(scale)};
      if (attempt.finite() && scale != state_.loss_scale) {
        state_.loss_scale = scale;
        state_.steps_at_scale = 0;
      }
      if (attempt.finite()) return attempt;
      parts_.optimizer.discard_gradient();
      if (parts_.hardware.operand_type != at::kHalf || scale <= 0x1p-8 ||
          !std::isfinite(attempt.result.loss_sum()))
        return attempt;
    }
  }

  void take_step() {
    const Clock::time_point start = Clock::now();
    const Attempt attempt = compute_gradient();
    const Step& step = attempt.result.step;
    const double rate = parts_.schedule.rate(steps_, step);
    if (attempt.finite()) {
      parts_.optimizer.update(
          {rate, attempt.norm, state_.loss_scale, ++state_.updates, std::ssize(step.examples), full_step_});
      keep_buffers();
      if (parts_.hardware.operand_type == at::kHalf && ++state_.steps_at_scale >= kStepsBeforeRaisingScale) {
        state_.loss_scale = std::min(2 * state_.loss_scale, 0x1p24);
        state_.steps_at_scale = 0;
      }
    }
    state_.progress = step.after();
    state_.limits = parts_.runner.limits();
    if (attempt.finite()) good_state_ = state_;
    report(attempt, rate, std::chrono::duration<double>(Clock::now() - start).count());

    if (attempt.finite()) {
      skips_in_a_row_ = 0;
      return;
    }
    if (team_.leads())
      parts_.host.notice(
          concat("Step ", state_.progress.steps, " is skipped, and the weights are untouched: ",
                 suspects(steps_.dataset(), attempt.result, parts_.task.measured() != nullptr), "."));
    const bool learned_nothing = state_.updates == 0 && is_last();
    if (++skips_in_a_row_ == kMostSkipsInARow || learned_nothing) {
      save(good_state_);
      throw Error(skips_in_a_row_, " steps in a row were not finite. The run is saved as it was at step ",
                  good_state_.progress.steps, ". Look at the examples named above, or lower optimizer.lr.");
    }
  }

  void report(const Attempt& attempt, double rate, double seconds) {
    const StepResult& result = attempt.result;
    double work = 0;
    for (const Example& example : result.step.examples) work += steps_.dataset().work(example.id);
    const double loss = result.loss_sum() / result.denominator;
    const Device device = parts_.hardware.device;
    const int64_t peak =
        device == Device::kCpu
            ? peak_resident_bytes()
            : kCardOverheadBytes + (team_.size() > 1 ? kCardLinkBytes : 0) + take_peak_tensor_bytes(device);
    summary_.last_step = {{"step", state_.progress.steps},
                          {"loss", loss},
                          {"grad_norm", attempt.norm},
                          {"lr", rate},
                          {"examples", result.step.examples.size()},
                          {"work", work},
                          {"seconds", seconds},
                          {"micro_batches", result.micro_batches},
                          {"peak_bytes", peak}};
    if (!attempt.finite()) summary_.last_step["skipped"] = true;
    if (parts_.writer != nullptr) parts_.writer->log_step(summary_.last_step);

    // The figures on screen are averages over about the last 20 steps.
    constexpr double kMemory = 0.95;
    recent_work_ = kMemory * recent_work_ + work;
    recent_seconds_ = kMemory * recent_seconds_ + seconds;
    if (attempt.finite()) {
      recent_loss_ = kMemory * recent_loss_ + result.loss_sum();
      recent_denominator_ = kMemory * recent_denominator_ + result.denominator;
    }
    parts_.host.progress(
        "training", steps_.share_done(state_.progress),
        concat("step ", state_.progress.steps, ", loss ", std::setprecision(4),
               recent_loss_ / recent_denominator_, ", ", std::fixed,
               std::setprecision(recent_work_ < 10 * recent_seconds_ ? 1 : 0), recent_work_ / recent_seconds_,
               speed_unit(steps_.dataset().work_unit()), ", ", format_bytes(peak)));
  }

  void validate() {
    const auto [scores, samples] =
        evaluate(parts_.task, parts_.runner, *parts_.validation, parts_.host, [this] {
          if (is_told_to_stop()) throw Stopped();
        });
    summary_.last_validation = {{"step", state_.progress.steps}};
    summary_.last_validation.update(scores);
    if (parts_.writer == nullptr) return;
    parts_.writer->log_validation(summary_.last_validation);
    Overview(parts_.writer->folder()).note_samples(state_.progress.steps, samples);
    parts_.host.notice(concat("Validation at step ", state_.progress.steps, ": ", describe_scores(scores)));
    parts_.best.offer(parts_.writer->folder(), state_.progress.steps, parts_.task.parameters());
    if (!is_last()) return;
    if (const std::string averaged = parts_.best.average(parts_.writer->folder()); !averaged.empty())
      parts_.host.notice(averaged);
  }

  void save(const TrainingState& state) {
    if (state.progress.steps > saved_step_) {
      parts_.save(state);
      saved_step_ = state.progress.steps;
    }
    if (parts_.writer != nullptr && saved_step_ == state_.progress.steps)
      parts_.best.prune(parts_.writer->folder());
  }

  void save_if_possible() {
    try {
      save(good_state_);
    } catch (const Error& error) {
      parts_.host.notice(concat("The last steps could not be saved: ", error.what()));
    }
  }

  const Trainer& parts_;
  Team& team_;
  const Steps& steps_;
  TrainingState& state_;
  TrainingState good_state_;  // after the last step that changed the weights
  int64_t saved_step_;
  int64_t full_step_;  // examples
  int skips_in_a_row_ = 0;
  bool host_goes_on_ = true;
  double recent_work_ = 0, recent_seconds_ = 0, recent_loss_ = 0, recent_denominator_ = 0;
  Trainer::Summary summary_;
};

}  // namespace

Trainer::Summary Trainer::train(TrainingState& state, bool saved) const {
  return Loop(*this, state, saved).run();
}

void Trainer::save(const TrainingState& state) const {
  if (writer == nullptr) return Checkpoint::help(optimizer);
  writer->save(state, task.parameters(), optimizer);
}

}  // namespace voxfit
