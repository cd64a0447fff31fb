#include "voxfit/commands/session.h"

#include "voxfit/memory/card.h"
#include "voxfit/memory/host.h"
#include "voxfit/memory/library_tensors.h"
#include "voxfit/models/families.h"
#include "voxfit/plan/overheads.h"
#include "voxfit/train/run_folder.h"

namespace voxfit {
namespace {

// Of the machine that a run trained on, which need not be the one that uses it.
constexpr std::array kMachineKeys{"device", "precision", "threads", "memory", "host_memory", "devices"};

// Of one command, which a run does not keep.
constexpr std::array kCommandKeys{"out", "checkpoint", "scores", "prompt"};

// Of a run's beginning, which is not that of another run that starts from it.
constexpr std::array kOriginKeys{"weights", "start.step", "start.epoch", "start.moments", "start.run"};

Json merged_settings(const Request& request) {
  Json values = request.run.empty() ? flattened(request.recipe) : RunFolder(request.run).settings();
  const Json overrides = flattened(request.overrides);
  if (!request.run.empty()) {
    const bool trains = request.command == "train" || request.command == "plan";
    if (trains) values["out"] = request.run.string();
    for (const char* key : kMachineKeys) {
      if (!trains) values.erase(key);
    }
    for (const char* key : kOriginKeys) {
      if (!trains || RunFolder(request.run).has_checkpoint()) values.erase(key);
    }
  }
  if (overrides.contains("steps")) values.erase("epochs");
  if (overrides.contains("epochs")) values.erase("steps");
  values.update(overrides);
  return values;
}

bool shapes_the_model(const std::string& key) {
  if (key == "features.dither" || key == "model.norm_group" || key.ends_with("dropout")) return false;
  return key == "tokens" || key == "seg_dict" || key.starts_with("model.") || key.starts_with("features.");
}

// A run has its own copies of these, so it does not matter where the model's folder now lies.
bool is_a_moved_file(const std::string& key, const Json& before, const Json& now) {
  if (key != "tokens" && key != "seg_dict" && key != "features.cmvn") return false;
  const Path old = before.get<std::string>();
  const Path moved = now.get<std::string>();
  return old.filename() == moved.filename() &&
         (!is_regular_file(old) || !is_regular_file(moved) || read_file(old) == read_file(moved));
}

}  // namespace

Session::Session(const Request& request, const Host& lent)
    : host(lent),
      settings(merged_settings(request)),
      options(settings, host),
      team(host.workers, options.worker_timeout),
      schedule(settings),
      threads(options.threads),
      optimizer(settings, team),
      task(make_task(settings, host)),
      best(settings, task->figures()) {
  settings.reject_unknown();
}

Json Session::stored_settings() const {
  Json values = settings.resolved();
  for (const char* key : kCommandKeys) values.erase(key);
  return values;
}

void Session::compare_with(const Path& run, bool resuming) const {
  const Json before = RunFolder(run).settings();
  const Json now = stored_settings();
  for (const auto& [key, value] : now.items()) {
    if (!before.contains(key) || before[key] == value) continue;
    if (resuming && is_a_moved_file(key, before[key], value)) continue;
    if (shapes_the_model(key) || (resuming && key == "freeze")) {
      throw InputError(run.string(), " was trained with ", key, "=", before[key], ", but it is now ", value,
                       ". Set it back, or train into another `out`.");
    }
    if (resuming && team.leads() && std::ranges::count(kOriginKeys, key) == 0)
      host.notice(concat(key, " changes from ", before[key], " to ", value, "."));
  }
}

void Session::open_training_data(const Path& run, bool resuming) {
  if (options.train.empty() && options.lengths.empty())
    throw InputError("data.train is not set. Add data.train=FILE, a list of audio files or a text.");
  const DataSource source{.manifest = options.lengths.empty() ? options.train : "",
                          .lengths = options.lengths,
                          .purpose = Purpose::kTrain};
  if (run.empty()) {
    task->learn_vocabulary(source);
  } else if (resuming) {
    task->load_vocabulary(run);
  } else {
    task->inherit_vocabulary(run, source);
  }
  task->declare_for_training();
  task->parameters().freeze(options.frozen);
  training = checks.open(*task, source);
  if (!options.valid.empty() && options.lengths.empty())
    other = checks.open(*task, {.manifest = options.valid});
}

void Session::open_for_use(const Path& run, const DataSource& source) {
  if (run.empty()) {
    task->learn_vocabulary({});
  } else {
    task->load_vocabulary(run);
  }
  other = checks.open(*task, source);
}

Steps Session::training_steps() const {
  const bool has_length = options.length.steps > 0 || options.length.epochs > 0;
  return {*training, options.seed, options.batch, has_length ? options.length : RunLength{.epochs = 1},
          block_change};
}

void Session::require_sound_data() {
  if (!checks.faults().empty()) throw FaultyData(checks.faults());
  if (std::exchange(data_reviewed_, true) || !team.leads()) return;
  const FaultGroups notices = notices_of(training.get(), other.get());
  if (notices.count() > 0)
    host.notice(counted(notices.count(), "notice") + " about the data:" + notices.text());
  if (const std::string skipped = checks.put_aside_left_out(); !skipped.empty()) host.notice(skipped);
}

void Session::survey(Progress start, Purpose other_purpose, bool may_suppose_card) {
  require_sound_data();
  hardware = options.choose_hardware(may_suppose_card && task->measured() == nullptr, host.notice);
  team.meet();  // so that all see the same free memory
  budget = options.budget_on(hardware.device);
  Parameters& parameters = task->parameters();
  const auto counted = [](const auto& allocate) {
    const DryRun dry;
    allocate();
    return dry.peak_bytes();
  };
  fixed.weights = counted([&] { allocate_parameters(false); });
  std::vector<Workload> workloads;
  Key job = Key{}.at(parameters.count()).named(name_of(hardware.device));
  if (training) {
    fixed.gradients = counted([&] { allocate_parameters(true); }) - fixed.weights;
    fixed.optimizer = counted([&] { optimizer.allocate(parameters, hardware.device, false); });
    workloads.push_back({training_steps(), Purpose::kTrain, start, options.workers});
  }
  if (other) workloads.push_back({Steps(*other), other_purpose, {}, options.workers});
  for (const Workload& workload : workloads) job = job.at(workload.steps.dataset().fingerprint());
  fixed.card = kCardOverheadBytes + (options.workers > 1 ? kCardLinkBytes : 0);
  if (task->measured() != nullptr) measure(*task->measured(), workloads);
  planner.emplace(*task, hardware, workloads);
  const int loaders = options.loader_threads(hardware.device);
  const bool holds_state = limit_ && hardware.device == Device::kCpu;
  fixed.process = process_bytes(job, hardware, loaders, holds_state ? fixed.weights + fixed.gradients : 0);
  for (const Workload& workload : workloads) fixed.process += workload.steps.dataset().host_bytes(loaders);
  if (options.workers > 1) fixed.process += kLinkBytes + (team.size() == 1 ? kWorkerLibraryBytes : 0);
  if (training && options.workers > 1) choose_sharding();
}

// A measured model rounds its own operands.
void Session::allocate_parameters(bool with_gradients) const {
  const Type type = task->measured() != nullptr ? at::kFloat : hardware.operand_type;
  if (!training) return task->parameters().allocate_for_use(hardware.device, type);
  task->parameters().allocate(hardware.device, type, with_gradients);
}

void Session::measure(MeasuredModel& model, const std::vector<Workload>& workloads) {
  const Device device = hardware.device;
  const int64_t whole = std::min(budget.device, obtainable_bytes(device, options.local_workers));
  const int64_t state = fixed.weights + fixed.gradients;
  const auto refusal = [&](const auto&... cause) {
    return DoesNotFit("The run does not fit in ", format_bytes(whole), ": ", cause...,
                      ". Under a larger budget, voxfit.plan measures the smallest that works.");
  };
  trim_heap();
  // Until the model has copied its weights, it holds them twice.
  const int64_t taken = device == Device::kCpu ? resident_bytes() : fixed.card + fixed.weights;
  if (taken + state > whole) {
    throw refusal("the process holds ", format_bytes(taken), " already, and taking in the model needs ",
                  format_bytes(state), " more");
  }
  limit_.emplace(device, state);
  if (device == Device::kCuda) card::refuse_above(whole - fixed.card);
  allocate_parameters(training != nullptr);
  model.place(hardware, device == Device::kCpu ? whole : whole - fixed.card);
  for (const Workload& workload : workloads) {
    if (team.leads()) host.progress("measuring", -1, workload.steps.dataset().name());
    if (model.measure(workload.steps, workload.purpose)) continue;
    const bool in_groups = workload.purpose == Purpose::kTrain && task->group_size() > 0;
    throw refusal(
        in_groups ? "a group (model.norm_group) of the largest example of " : "the largest example of ",
        workload.steps.dataset().name(), " needs more, even alone");
  }
  host.progress("measuring", 1, "");
  // With those that are not trained, which on a CPU are part of the process.
  if (device == Device::kCuda) fixed.weights = live_tensor_bytes(device) - fixed.gradients;
}

void Session::choose_sharding() {
  FixedCosts sharded = fixed;
  sharded.sharded = true;
  {
    const DryRun dry;
    optimizer.allocate(task->parameters(), hardware.device, false, options.workers);
    sharded.optimizer = dry.peak_bytes();
  }
  const auto slowness = [&](const FixedCosts& costs) {
    const Plan plan = planner->plan(costs, budget);
    return std::tuple(!plan.fits, plan.moments_on_host, plan.recomputed_blocks, plan.micro_batches_per_step);
  };
  const auto whole = slowness(fixed);
  if (team.sum(std::get<0>(whole) || slowness(sharded) < whole ? 1 : 0) > 0) fixed = sharded;
}

bool Session::is_obtainable(const Plan& plan) const {
  return plan.peak_bytes(hardware.device) <= obtainable_bytes(hardware.device, options.local_workers);
}

Plan Session::plan_to_run() {
  const int64_t obtainable = obtainable_bytes(hardware.device, options.local_workers);
  Plan plan = planner->plan(fixed, budget);
  if (!plan.fits || plan.peak_bytes(hardware.device) <= obtainable) return plan;
  budget.device = less_a_margin(obtainable);
  host.notice(concat("Only ", format_bytes(obtainable), " is free, so the budget is ",
                     format_bytes(budget.device), "."));
  return planner->plan(fixed, budget);
}

void Session::allocate(const Plan& plan) {
  if (training && team.leads() && is_directory(options.out)) checks.store_left_out(options.out);
  if (limit_) {
    limit_->change(plan.tensor_bytes(hardware.device));
  } else {
    limit_.emplace(hardware.device, plan.tensor_bytes(hardware.device));
    allocate_parameters(training != nullptr);
  }
  if (training)
    optimizer.allocate(task->parameters(), hardware.device, plan.moments_on_host,
                       plan.fixed.sharded ? team.size() : 1);
  runner_.emplace(*task, hardware, plan, planner->least_activations(),
                  options.loader_threads(hardware.device), host, team);
}

}  // namespace voxfit
