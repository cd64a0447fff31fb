#include "voxfit/train/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <iomanip>

#include "voxfit/train/event_log.h"
#include "voxfit/train/json_files.h"

namespace voxfit {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRunFile = "run.json";
constexpr const char* kStepLog = "metrics.jsonl";
constexpr const char* kValidationLog = "valid.jsonl";
constexpr const char* kCheckpoints = "checkpoints";
constexpr const char* kOverview = "overview.json";
constexpr const char* kEvents = "tensorboard";
constexpr const char* kBest = "best";
constexpr const char* kUnnamedCheckpoint = ".incomplete";
constexpr std::string_view kCheckpointPrefix = "step-";
constexpr size_t kKeptCheckpoints = 2;

std::string name_at(int64_t step) { return concat(kCheckpointPrefix, std::setfill('0'), std::setw(8), step); }

std::map<int64_t, Path> by_step(const Path& folder, const Path& extension) {
  std::map<int64_t, Path> found;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().stem();
    if (!name.starts_with(kCheckpointPrefix) || entry.path().extension() != extension) continue;
    if (const auto step = parse_number(name.substr(kCheckpointPrefix.size())))
      found[static_cast<int64_t>(*step)] = entry.path();
  }
  return found;
}

std::map<int64_t, Path> checkpoints_in(const Path& run) { return by_step(run / kCheckpoints, ""); }

bool is_name_of_a_run(const Path& name) {
  const std::string stem = name.stem();
  return name == kStepLog || name == kValidationLog || name == kCheckpoints || name == kBest ||
         name == kOverview || stem == kTokensStem || stem == kFeaturesStem || stem == kSpeakersStem;
}

void append(const Path& log, const std::string& bytes) {
  std::ofstream file(log, std::ios::app | std::ios::binary);
  file << bytes << std::flush;
  if (!file) throw Error(log.string(), ": cannot be written: ", std::strerror(errno), ".");
}

void cut_after(const Path& log, int64_t step) {
  std::ifstream file(log, std::ios::binary);
  if (!file) return;
  uintmax_t kept = 0;
  for (std::string line; std::getline(file, line) && !file.eof(); kept += line.size() + 1) {
    const Json entry = Json::parse(line, nullptr, false);
    if (entry.contains("step") && entry["step"] > step) break;
  }
  fs::resize_file(log, kept);
}

}  // namespace

bool RunFolder::holds_run() const {
  std::error_code absent;
  return fs::exists(path_ / kRunFile, absent);
}

Json RunFolder::settings() const {
  if (!holds_run())
    throw InputError(path_.string(), ": has no ", kRunFile,
                     ", so it is not a run. Name the `out` folder of a training run.");
  return with_json(path_ / kRunFile, [&](const Json& run) {
    if (run.at("format").get<int>() > kFormat) {
      throw InputError(path_.string(), ": is in format ", run.at("format"), ", but this voxfit reads up to ",
                       kFormat, ". Upgrade voxfit.");
    }
    return flattened(run.at("settings"));
  });
}

bool RunFolder::has_checkpoint() const { return holds_run() && !checkpoints_in(path_).empty(); }

Checkpoint RunFolder::newest_checkpoint(bool with_moments, const Notice& notice) const {
  if (!has_checkpoint()) throw InputError(path_.string(), ": has no checkpoint yet. Train it first.");
  const std::map<int64_t, Path> all = checkpoints_in(path_);
  std::string damage;
  for (auto entry = all.rbegin(); entry != all.rend(); ++entry) {
    Checkpoint checkpoint(entry->second);
    const std::string own = checkpoint.damage(with_moments);
    if (own.empty() && !damage.empty())
      notice(concat(damage, "Going back to the checkpoint of step ", entry->first, "."));
    if (own.empty()) return checkpoint;
    damage += own + "\n";
  }
  throw InputError(damage, "The run has no sound checkpoint, and is left as it is.");
}

std::map<int64_t, Path> RunFolder::best_weights() const { return by_step(path_ / kBest, ".safetensors"); }
Path RunFolder::best_weights_at(int64_t step) const {
  return path_ / kBest / (name_at(step) + ".safetensors");
}
Path RunFolder::average_weights() const { return path_ / kBest / "average.safetensors"; }
Path RunFolder::overview() const { return path_ / kOverview; }

bool RunFolder::was_validated_at(int64_t step) const {
  bool found = false;
  for_each_validation([&](const Json& line) { found |= line["step"] == step; });
  return found;
}

void RunFolder::for_each_validation(const std::function<void(const Json&)>& use) const {
  std::ifstream file(path_ / kValidationLog, std::ios::binary);
  for (std::string line; std::getline(file, line);) {
    if (const Json entry = Json::parse(line, nullptr, false); entry.contains("step")) use(entry);
  }
}

RunWriter::RunWriter(Path path) : path_(std::move(path)) {
  std::error_code failure;
  created_ = fs::create_directories(path_, failure);
  if (!failure && access(path_.c_str(), W_OK) != 0) failure = {errno, std::generic_category()};
  if (failure)
    throw InputError("out is ", path_, ", which cannot be a folder to write to: ", failure.message(), ".");
  if (!RunFolder(path_).holds_run()) {
    for (const auto& entry : fs::directory_iterator(path_)) {
      const Path name = entry.path().filename();
      if (!is_name_of_a_run(name)) continue;
      throw InputError("out is ", path_, ", which is not a voxfit run but holds ", name,
                       ", a name that a run uses. Choose another folder.");
    }
  }
  lock_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  // Some network file systems have no locks, which is no reason to refuse them.
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(lock_);
    throw InputError("out is ", path_,
                     ", where another run is training now. Stop it, or choose another folder.");
  }
}

RunWriter::~RunWriter() {
  if (created_) rmdir(path_.c_str());  // only if the run never began
  close(lock_);
}

void RunWriter::begin(const Json& settings, int64_t step) {
  AtomicFile::remove_leftovers(path_);
  write_json(path_ / kRunFile, {{"format", RunFolder::kFormat}, {"settings", settings}});
  cut_after(path_ / kStepLog, step);
  cut_after(path_ / kValidationLog, step);
  for (const auto& [own_step, later] : checkpoints_in(path_)) {
    if (own_step <= step) continue;
    const Path aside = path_ / kCheckpoints / ("damaged-" + name_at(own_step));
    fs::remove_all(aside);
    fs::rename(later, aside);
  }
  if (fs::exists(path_ / kBest)) AtomicFile::remove_leftovers(path_ / kBest);
  fs::remove(folder().average_weights());
  for (const auto& [own_step, file] : folder().best_weights()) {
    if (own_step > step) fs::remove(file);
  }
  fs::create_directories(path_ / kEvents);
  events_ = events::new_file(path_ / kEvents);
  append(events_, events::opening(step));
}

void RunWriter::log_step(const Json& line) const {
  append(path_ / kStepLog, line.dump() + "\n");
  append(events_, events::scalars("train", line));
}

void RunWriter::log_validation(const Json& line) const {
  append(path_ / kValidationLog, line.dump() + "\n");
  append(events_, events::scalars("valid", line));
}

void RunWriter::save(const TrainingState& state, const Parameters& parameters,
                     const Optimizer& optimizer) const {
  const Path unnamed = path_ / kCheckpoints / kUnnamedCheckpoint;
  fs::remove_all(unnamed);
  fs::create_directories(unnamed);
  try {
    Checkpoint(unnamed).write(state, parameters, optimizer);
  } catch (const Error&) {
    fs::remove_all(unnamed);
    throw;
  }
  sync_to_disk(path_ / kStepLog);
  fs::rename(unnamed, path_ / kCheckpoints / name_at(state.progress.steps));
  sync_to_disk(path_ / kCheckpoints);

  // An old one loses its name first, so that a kill cannot leave half of it behind under that name.
  for (std::map<int64_t, Path> all = checkpoints_in(path_); all.size() > kKeptCheckpoints;
       all.erase(all.begin())) {
    fs::rename(all.begin()->second, unnamed);
    fs::remove_all(unnamed);
  }
}

}  // namespace voxfit
