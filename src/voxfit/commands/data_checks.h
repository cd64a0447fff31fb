#pragma once

#include <memory>
#include <vector>

#include "voxfit/data/fault_groups.h"
#include "voxfit/task/task.h"

namespace voxfit {

// Faults in the data (exit status 2).
class FaultyData : public InputError {
 public:
  explicit FaultyData(std::vector<Fault> found);
  std::vector<Fault> faults;
};

// Opens a command's datasets, and keeps what is wrong with them.
class DataChecks {
 public:
  explicit DataChecks(Settings& settings) : skip_bad_(settings.flag("data.skip_bad", false)) {}

  // Under data.skip_bad, the dataset lacks the rows that can be done without.
  std::unique_ptr<Dataset> open(Task& task, DataSource source);

  const std::vector<Fault>& faults() const { return faults_; }
  const std::vector<Fault>& left_out() const { return left_out_; }

  // Writes left_out() to a file in the cache, forgets it, and returns what to tell the user.
  std::string put_aside_left_out();

  // Gives a run's folder that file, or takes away an earlier one.
  void store_left_out(const Path& run_folder) const;

 private:
  bool skip_bad_;
  std::vector<Fault> faults_, left_out_;
  Path left_out_file_;
};

// Either dataset may be null.
FaultGroups notices_of(const Dataset* training, const Dataset* other);

Json to_json(const Fault& fault);

}  // namespace voxfit
