#pragma once

#include <optional>
#include <string>

#include "voxfit/base/settings.h"
#include "voxfit/plan/planner.h"
#include "voxfit/task/host.h"

namespace voxfit {

// A number of bytes, a share of the whole, or neither for "what is free".
struct MemorySetting {
  MemorySetting(Settings& settings, const std::string& name);

  int64_t resolve(int64_t total, int64_t obtainable) const;

  std::string key, text;
  std::optional<int64_t> bytes;
  std::optional<double> share;
};

// What a budget may be, when so much is free.
constexpr int64_t less_a_margin(int64_t obtainable) { return obtainable - obtainable / 20; }

// Where a new run takes over from another toolkit's.
struct Takeover {
  explicit Takeover(Settings& settings);

  int64_t step;
  double epoch;  // with its fraction
  Path moments;
  Path run;  // the other run that this one starts from, until it has a checkpoint of its own
};

// The settings that belong to no model.
struct Options {
  Options(Settings& settings, const Host& host);

  // `may_suppose`: a GPU that is asked for need not be there.
  Hardware choose_hardware(bool may_suppose, const std::function<void(const std::string&)>& notice) const;
  Budget budget_on(Device on) const;
  int loader_threads(Device on) const;

  Path train, valid, lengths, out, weights, scores;
  std::string checkpoint;
  std::vector<std::string> frozen;
  Takeover start;
  MemorySetting memory, host_memory;
  std::string device, precision;
  int workers, local_workers;  // those that there are or, for a plan, will be
  double worker_timeout;
  int threads;
  Key seed;
  BatchSize batch;
  RunLength length;
  int64_t save_every, valid_every;
  bool each_epoch;
};

std::string name_of(Device device);
std::string name_of(Type type);

}  // namespace voxfit
