#include "voxfit/task/loader.h"

#include <algorithm>

namespace voxfit {
namespace {

// Runs `body` without the lock, and returns what it threw.
template <class Body>
std::exception_ptr unlocked(std::unique_lock<std::mutex>& lock, Body body) {
  std::exception_ptr failure;
  lock.unlock();
  try {
    body();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  return failure;
}

}  // namespace

Loader::Loader(const Steps& steps, Progress start, Split split, InputSlots slots, int64_t input_width,
               int threads)
    : steps_(steps),
      split_(std::move(split)),
      slots_(std::move(slots)),
      input_width_(input_width),
      unsplit_(start) {
  for (int thread = 0; thread < threads; ++thread) threads_.emplace_back([this] { work(); });
}

Loader::~Loader() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

const Delivery* Loader::next() {
  std::unique_lock lock(mutex_);
  if (std::exchange(first_job_taken_, false)) jobs_.pop_front();
  changed_.notify_all();
  changed_.wait(lock, [&] {
    return jobs_.empty() ? all_split_ && waiting_.empty()
                         : jobs_.front().loaded == jobs_.front().delivery.batch.examples.size();
  });
  if (const std::exception_ptr failure = jobs_.empty() ? split_failure_ : jobs_.front().failure)
    std::rethrow_exception(failure);
  first_job_taken_ = !jobs_.empty();
  return first_job_taken_ ? &jobs_.front().delivery : nullptr;
}

void Loader::work() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const auto open = std::ranges::find_if(
        jobs_, [](const Job& job) { return job.claimed < job.delivery.batch.examples.size(); });
    if (open != jobs_.end()) {
      load_example(*open, lock);
    } else if (!waiting_.empty() && jobs_.size() < slots_.size()) {
      start_job();
    } else if (waiting_.empty() && !splitting_ && !all_split_) {
      split_next_step(lock);
    } else {
      changed_.wait(lock);
    }
  }
}

void Loader::split_next_step(std::unique_lock<std::mutex>& lock) {
  splitting_ = true;
  std::shared_ptr<const Step> step;
  std::vector<MicroBatch> batches;
  split_failure_ = unlocked(lock, [&] {
    if (std::optional<Step> found = steps_.after(unsplit_)) step = std::make_shared<Step>(std::move(*found));
    if (step) batches = split_(*step);
  });
  splitting_ = false;
  all_split_ = batches.empty();
  if (step) unsplit_ = step->after();
  int64_t left = std::ssize(batches);
  for (MicroBatch& batch : batches) waiting_.push_back({step, std::move(batch), --left});
  changed_.notify_all();
}

void Loader::start_job() {
  const Tensor& slot = slots_[jobs_started_++ % slots_.size()];
  Job& job = jobs_.emplace_back(
      Job{.delivery = std::move(waiting_.front()), .unclaimed_inputs = slot.data_ptr<float>()});
  waiting_.pop_front();
  MicroBatch& batch = job.delivery.batch;
  require(batch.input_rows() * input_width_ <= slot.numel(), "a micro-batch is larger than its slot");
  batch.inputs = job.unclaimed_inputs;
  batch.targets.resize(batch.examples.size());
  changed_.notify_all();
}

void Loader::load_example(Job& job, std::unique_lock<std::mutex>& lock) {
  MicroBatch& batch = job.delivery.batch;
  const size_t index = job.claimed++;
  const std::span input(job.unclaimed_inputs, batch.examples[index].size.input * input_width_);
  job.unclaimed_inputs += input.size();
  const std::exception_ptr failure =
      unlocked(lock, [&] { batch.targets[index] = steps_.dataset().load(batch.examples[index], input); });
  if (failure) job.failure = failure;
  if (++job.loaded == batch.examples.size()) changed_.notify_all();
}

}  // namespace voxfit
