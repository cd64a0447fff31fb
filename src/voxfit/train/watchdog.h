#pragma once

#include <memory>
#include <optional>
#include <string>

#include "voxfit/task/host.h"

namespace voxfit {

// Finds out which worker is dead, cut off or stuck. Each reports through their shared store twice a second,
// on a thread of its own. Another thread judges, and never waits for the network.
class Watchdog {
 public:
  // A worker that does nothing for `patience` seconds while another waits for it is stuck. One that does not
  // even report for a tenth of that is dead.
  Watchdog(const Workers& workers, double patience);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  // These are for the thread that made it.

  // So many collectives were begun; with `waiting`, it waits for one.
  void note(int64_t collectives, bool waiting);

  // In a step only new tensors count as work, since a wait for a hung GPU burns time too.
  void set_computing(bool computing);

  // The reason to end the run, if there is one. Should this thread not ask within some seconds, the process
  // ends.
  std::optional<std::string> verdict();

  // After a collective failed with `error`: waits a few seconds at most, to learn whose fault that was.
  std::string explain(const std::string& error);

 private:
  struct State;
  std::shared_ptr<State> state_;  // shared with the threads, one of which may never return from the network
};

}  // namespace voxfit
