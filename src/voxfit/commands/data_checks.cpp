#include "voxfit/commands/data_checks.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "voxfit/base/digest.h"
#include "voxfit/data/cache_table.h"
#include "voxfit/data/corpus_review.h"
#include "voxfit/train/run_folder.h"

namespace voxfit {
namespace {

std::string describe(const std::vector<Fault>& faults) {
  const bool can_skip = std::ranges::all_of(faults, &Fault::skippable);
  return concat(counted(std::ssize(faults), "fault"), " in the data:", FaultGroups(faults).text(),
                faults.size() > 1 ? "\n`voxfit check --json` lists each one." : "",
                can_skip ? "\ndata.skip_bad=true goes on without these rows." : "");
}

std::vector<int64_t> examples_to_skip(const std::vector<Fault>& faults) {
  std::vector<int64_t> examples;
  for (const Fault& fault : faults) {
    if (fault.skippable && fault.example >= 0) examples.push_back(fault.example);
  }
  std::ranges::sort(examples);
  examples.erase(std::unique(examples.begin(), examples.end()), examples.end());
  return examples;
}

}  // namespace

FaultyData::FaultyData(std::vector<Fault> found) : InputError(describe(found)), faults(std::move(found)) {}

std::unique_ptr<Dataset> DataChecks::open(Task& task, DataSource source) {
  std::unique_ptr<Dataset> dataset = task.open(source);
  std::vector<Fault> found = dataset->faults();
  source.left_out = examples_to_skip(found);
  if (std::ssize(source.left_out) == dataset->size()) {
    for (Fault& fault : found) fault.skippable = false;
    if (skip_bad_) {
      found.push_back(
          {dataset->name(), 0,
           dataset->name() + ": data.skip_bad=true would leave nothing of it. Correct its faults.",
           "nothing left"});
    }
  } else if (skip_bad_ && !source.left_out.empty()) {
    for (Fault& fault : found) {
      if (fault.skippable && fault.example >= 0) left_out_.push_back(std::move(fault));
    }
    dataset = task.open(source);
    found = dataset->faults();
  }
  for (Fault& fault : found) {
    const bool is_skipped = skip_bad_ && fault.skippable && fault.example < 0;
    fault.skippable &= is_skipped || !skip_bad_;
    (is_skipped ? left_out_ : faults_).push_back(std::move(fault));
  }
  return dataset;
}

std::string DataChecks::put_aside_left_out() {
  const std::vector<Fault> rows = std::exchange(left_out_, {});
  if (rows.empty()) return "";
  std::string lines;
  for (const Fault& row : rows)
    lines += to_json(row).dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  left_out_file_ = cache_path(digest({}, lines), ".left_out.jsonl");
  write_file(left_out_file_, lines);
  return concat("Going on without the rows of ", counted(std::ssize(rows), "fault"), ", all listed in ",
                left_out_file_.string(), ":", FaultGroups(rows).text());
}

void DataChecks::store_left_out(const Path& run_folder) const {
  const Path list = run_folder / "left_out.jsonl";
  if (!left_out_file_.empty()) {
    copy_file(left_out_file_, list, std::filesystem::copy_options::overwrite_existing);
  } else if (RunFolder(run_folder).holds_run()) {
    remove(list);
  }
}

FaultGroups notices_of(const Dataset* training, const Dataset* other) {
  FaultGroups notices;
  const FaultSink sink = [&](const Fault& notice) { notices.add(notice); };
  for (const Dataset* dataset : {training, other}) {
    if (dataset != nullptr) dataset->list_notices(sink);
  }
  if (training != nullptr && other != nullptr && training->corpus() != nullptr && other->corpus() != nullptr)
    list_shared_audio(*training->corpus(), *other->corpus(), sink);
  return notices;
}

Json to_json(const Fault& fault) {
  return {{"file", fault.file}, {"line", fault.line}, {"message", fault.message}, {"kind", fault.kind}};
}

}  // namespace voxfit
