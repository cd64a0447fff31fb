#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <ctime>
#include <limits>

namespace voxfit {

// While alive, SIGINT and SIGTERM only set a flag, so that the run can save. Another one ends the process,
// unless it comes at once, as `timeout` sends it.
class StopSignal {
 public:
  StopSignal() {
    received_ = 0;
    first_time_ = kNever;
    struct sigaction action = {};
    action.sa_handler = [](int number) {
      const std::time_t now = std::time(nullptr);
      if (received_.exchange(number) == 0) first_time_ = now;
      if (now > first_time_ + 1) _exit(128 + number);
    };
    action.sa_flags = SA_RESTART;
    for (size_t index = 0; index < kSignals.size(); ++index)
      sigaction(kSignals[index], &action, &previous_[index]);
  }

  ~StopSignal() {
    for (size_t index = 0; index < kSignals.size(); ++index)
      sigaction(kSignals[index], &previous_[index], nullptr);
  }

  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;

  static int received() { return received_; }  // its number, or zero

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM};
  static constexpr std::time_t kNever = std::numeric_limits<std::time_t>::max() / 2;
  static inline std::atomic<int> received_ = 0;
  static inline std::atomic<std::time_t> first_time_ = kNever;
  std::array<struct sigaction, kSignals.size()> previous_{};
};

}  // namespace voxfit
