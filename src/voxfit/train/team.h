#pragma once

#include <memory>
#include <span>

#include "voxfit/base/error.h"
#include "voxfit/memory/ledger.h"
#include "voxfit/task/host.h"

namespace voxfit {

// Another worker failed, or cannot be reached. The message names it.
class WorkerLost : public Error {
 public:
  using Error::Error;
};

// The workers of a run, over c10d. All must make the same calls in the same order, on one thread. No call
// waits for ever: it throws WorkerLost. For a worker alone, each does nothing.
class Team {
 public:
  // `patience` is the Watchdog's.
  Team(const Workers& workers, double patience);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool leads() const { return rank_ == 0; }

  // Of a few values on the host.
  void sum(std::span<double> values);
  double sum(double value);
  std::vector<double> each(double value);  // by rank
  std::vector<std::string> each(const std::string& bytes);
  void meet() { sum(0.0); }

  // As the last call: a worker that has left by then has left in order.
  void part();

  // Of contiguous tensors on the device, in place. A sum runs beside the caller until finish_sums().
  void begin_sum(const Tensor& tensor);
  void finish_sums();
  void broadcast(const Tensor& tensor, int from);

  void set_computing(bool computing);  // as for the Watchdog

 private:
  struct Links;

  int rank_, size_;
  std::unique_ptr<Links> links_;
};

}  // namespace voxfit
