#include "voxfit/train/team.h"

#include <ATen/ops/from_blob.h>

#include <chrono>
#include <deque>
#include <numeric>
#include <thread>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "voxfit/train/watchdog.h"

namespace voxfit {

struct Team::Links {
  using Work = c10::intrusive_ptr<c10d::Work>;

  Links(const Workers& workers, double patience)
      : host(c10d::resolve_process_group(workers.host_group)),
        device(c10d::resolve_process_group(workers.device_group)),
        watchdog(workers, patience) {}

  // `begin(backend, tensors)` starts a collective.
  template <class Begin>
  Work start(const Tensor& tensor, Begin begin) try {
    std::vector<Tensor> tensors{tensor};
    watchdog.note(++collectives, false);
    return begin(*(tensor.is_cpu() ? host : device)->getBackend(tensor.device().type()), tensors);
  } catch (const std::exception& error) {
    throw WorkerLost(watchdog.explain(error.what()));
  }

  Work start_sum(const Tensor& tensor) {
    return start(tensor, [](c10d::Backend& backend, std::vector<Tensor>& tensors) {
      return backend.allreduce(tensors);
    });
  }

  // It polls, as c10d's own wait cannot be called off.
  void wait(const Work& work) {
    watchdog.note(collectives, true);
    std::optional<std::string> verdict;
    try {
      for (int64_t polls = 0; !work->isCompleted() && !(verdict = watchdog.verdict()); ++polls)
        std::this_thread::sleep_for(std::chrono::microseconds(std::min<int64_t>(10 + 2 * polls, 1000)));
      if (!verdict) work->wait();
    } catch (const std::exception& error) {
      verdict = watchdog.explain(error.what());
    }
    watchdog.note(collectives, false);
    if (verdict) throw WorkerLost(*verdict);
  }

  // Through a copy, which a collective that is given up keeps alive.
  template <class Value>
  void sum_on_host(std::span<Value> values) {
    const Tensor given =
        at::from_blob(values.data(), {std::ssize(values)}, c10::CppTypeToScalarType<Value>::value);
    const Tensor copy = given.clone();
    wait(start_sum(copy));
    given.copy_(copy);
  }

  c10::intrusive_ptr<c10d::ProcessGroup> host, device;
  Watchdog watchdog;
  int64_t collectives = 0;
  std::deque<Work> sums;
};

Team::Team(const Workers& workers, double patience)
    : rank_(workers.rank),
      size_(workers.size),
      links_(size_ > 1 ? std::make_unique<Links>(workers, patience) : nullptr) {}

Team::~Team() = default;

void Team::sum(std::span<double> values) {
  if (links_) links_->sum_on_host(values);
}

double Team::sum(double value) {
  sum(std::span(&value, 1));
  return value;
}

std::vector<double> Team::each(double value) {
  std::vector<double> values(size_);
  values[rank_] = value;
  sum(values);
  return values;
}

std::vector<std::string> Team::each(const std::string& bytes) {
  std::vector<int64_t> starts{0};
  for (const double length : each(static_cast<double>(bytes.size())))
    starts.push_back(starts.back() + std::llround(length));
  std::vector<uint8_t> all(starts.back() + 1);
  std::ranges::copy(bytes, all.begin() + starts[rank_]);
  if (links_) links_->sum_on_host(std::span(all));
  std::vector<std::string> parts(size_);
  for (int rank = 0; rank < size_; ++rank)
    parts[rank].assign(all.begin() + starts[rank], all.begin() + starts[rank + 1]);
  return parts;
}

void Team::part() {
  meet();
  try {
    meet();
  } catch (const WorkerLost&) {  // NOLINT(bugprone-empty-catch): all were at the first meeting
  }
}

void Team::begin_sum(const Tensor& tensor) {
  if (links_) links_->sums.push_back(links_->start_sum(tensor));
}

void Team::finish_sums() {
  for (; links_ && !links_->sums.empty(); links_->sums.pop_front()) links_->wait(links_->sums.front());
}

void Team::broadcast(const Tensor& tensor, int from) {
  if (!links_ || tensor.numel() == 0) return;
  links_->wait(links_->start(tensor, [from](c10d::Backend& backend, std::vector<Tensor>& tensors) {
    c10d::BroadcastOptions options;
    options.rootRank = from;
    return backend.broadcast(tensors, options);
  }));
}

void Team::set_computing(bool computing) {
  if (links_) links_->watchdog.set_computing(computing);
}

}  // namespace voxfit
