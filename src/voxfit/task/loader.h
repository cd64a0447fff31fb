#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "voxfit/task/steps.h"
#include "voxfit/task/task.h"

namespace voxfit {

// Two buffers for inputs: the model reads one while the other is filled.
using InputSlots = std::array<Tensor, 2>;

// A micro-batch, ready to run.
struct Delivery {
  std::shared_ptr<const Step> step;
  MicroBatch batch;
  int64_t parts_left = 0;  // of its step
};

// Threads that split the coming steps and load their examples, one micro-batch ahead of the model.
class Loader {
 public:
  using Split = std::function<std::vector<MicroBatch>(const Step&)>;

  // Every micro-batch that `split` makes must fit a slot.
  Loader(const Steps& steps, Progress start, Split split, InputSlots slots, int64_t input_width, int threads);
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  // Null at the end; valid until the next call. An error in loading is thrown when its micro-batch's turn
  // comes.
  const Delivery* next();

 private:
  struct Job {
    Delivery delivery;
    float* unclaimed_inputs = nullptr;
    size_t claimed = 0;
    size_t loaded = 0;
    std::exception_ptr failure;
  };

  void work();
  void split_next_step(std::unique_lock<std::mutex>& lock);
  void load_example(Job& job, std::unique_lock<std::mutex>& lock);
  void start_job();

  const Steps& steps_;
  const Split split_;
  const InputSlots slots_;
  const int64_t input_width_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Progress unsplit_;
  std::deque<Delivery> waiting_;  // for a slot
  std::deque<Job> jobs_;          // in a slot; the first may be with the model
  int64_t jobs_started_ = 0;
  std::exception_ptr split_failure_;
  bool splitting_ = false, all_split_ = false, first_job_taken_ = false, stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace voxfit
