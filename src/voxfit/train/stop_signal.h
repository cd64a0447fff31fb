#pragma once

#include <array>
#include <atomic>
#include <csignal>

namespace voxfit {

// While alive, SIGINT and SIGTERM only set a flag, so that the run can save. The second of a kind ends the
// process.
class StopSignal {
 public:
  StopSignal() {
    received_ = 0;
    struct sigaction action = {};
    action.sa_handler = [](int number) { received_ = number; };
    action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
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
  static inline std::atomic<int> received_ = 0;
  std::array<struct sigaction, kSignals.size()> previous_{};
};

}  // namespace voxfit
