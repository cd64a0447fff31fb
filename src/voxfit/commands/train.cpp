#include <cmath>

#include "voxfit/commands/plan_report.h"
#include "voxfit/commands/verbs.h"
#include "voxfit/train/overview.h"
#include "voxfit/train/safetensors.h"
#include "voxfit/train/trainer.h"

namespace voxfit::verbs {

namespace {

// What a stored plan was made for. While it stays the same, and the plan fits, a resumed run splits its steps
// as before.
std::string plan_basis(const Session& session) {
  const Json& values = session.settings.resolved();
  const int64_t block = session.training->block();
  return concat(name_of(session.hardware.device), " ", name_of(session.hardware.operand_type),
                " memory=", session.options.memory.text, " batch=", values["batch"].get<std::string>(),
                block > 0 ? concat(" block=", block) : "",
                session.team.size() > 1
                    ? concat(" workers=", session.team.size(), session.fixed.sharded ? " sharded" : "")
                    : "");
}

TrainingState first_state(const Session& session) {
  const Takeover& start = session.options.start;
  const Dataset& dataset = *session.training;
  return {.progress = {start.step, std::llround(start.epoch * static_cast<double>(dataset.size()))},
          .updates = start.moments.empty() ? 0 : start.step,
          .data_fingerprint = dataset.fingerprint(),
          .block = dataset.block()};
}

TrainingState resumed_state(const Session& session, const Checkpoint& checkpoint) {
  const Options& options = session.options;
  const Dataset& dataset = *session.training;
  TrainingState state = checkpoint.read_state();
  if (state.data_fingerprint != dataset.fingerprint() && session.task->measured() != nullptr) {
    throw InputError(
        "data.train has other sizes or counts than ", options.out.string(),
        " was trained on. To start from its weights, voxfit.load them, and train into another `out`.");
  }
  if (state.data_fingerprint != dataset.fingerprint()) {
    throw InputError(options.train.string(), " is not the data that ", options.out.string(),
                     " was trained on. To start from its weights on this data, run `voxfit train ",
                     options.out.string(), " data.train=", options.train.string(), " out=ANOTHER`.");
  }
  if (state.block != dataset.block())
    change_block(dataset, std::exchange(state.block, dataset.block()), state.progress, state.block_change);
  return state;
}

Plan plan_for(Session& session, const TrainingState& state) {
  if (state.plan_basis == plan_basis(session)) {
    const Plan stored = session.planner->plan_with(session.fixed, session.budget, state.limits);
    if (stored.fits && session.is_obtainable(stored)) return stored;
  }
  return session.plan_to_run();
}

// From the seed, or as a measured model brought them, and then from `weights` if there are any.
void fill_first_weights(Session& session, const Path& weights) {
  Parameters& parameters = session.task->parameters();
  if (session.task->measured() == nullptr) parameters.initialize(session.options.seed.named("weights"));
  if (weights.empty()) return;
  for (const std::string& remark : read_first_weights(weights, parameters.stored(parameters.weights())))
    if (session.team.leads()) session.host.notice(remark);
  if (!session.options.start.moments.empty())
    session.optimizer.read_moments(session.options.start.moments, true);
}

// The leader chooses, so that only one worker reads them all.
std::optional<Checkpoint> checkpoint_to_resume(Session& session) {
  const RunFolder run(session.options.out);
  const bool chooses = session.team.leads() && run.has_checkpoint();
  const std::string path =
      session.team
          .each(chooses
                    ? relative(run.newest_checkpoint(true, session.host.notice).folder(), run.path()).string()
                    : "")
          .front();
  if (path.empty()) return {};
  if (!exists(run.path() / path))
    throw InputError(
        "out is ", run.path(),
        ", whose checkpoint this machine does not see. Put it where all machines do, or copy it.");
  return Checkpoint(run.path() / path);
}

// Workers that differ in any of this would add up gradients of different things.
void require_agreement(Session& session) {
  const Json stored = session.stored_settings();
  Json own = stored;
  for (const auto& [key, value] : stored.items()) {
    const bool is_path =
        value.is_string() && value.get_ref<const std::string&>().find('/') != std::string::npos;
    if (is_path || key == "threads" || key.ends_with("memory") || key == "devices") own.erase(key);
  }
  own.update({{"the training data", session.training->fingerprint()},
              {"the validation data", session.other ? session.other->fingerprint() : 0},
              {"the count of parameters", session.task->parameters().count()}});
  const Json leaders = Json::parse(session.team.each(own.dump()).front());
  for (const auto& [key, value] : own.items()) {
    if (leaders.value(key, value) != value)
      throw InputError(
          key, " differs from the first worker's. Give all workers the same command, and the same data.");
  }
}

void require_disk_space(const Session& session) {
  // Weights and two moments, twice over and once more while the next is written.
  const Parameters& parameters = session.task->parameters();
  const int64_t each = 4 * (parameters.count() + 2 * parameters.trained_size());
  const auto free = static_cast<int64_t>(std::filesystem::space(session.options.out).available);
  if (free < each / 2) {
    throw InputError("out is ", session.options.out, ", whose disk has ", format_bytes(free),
                     " free, but a checkpoint takes about ", format_bytes(each),
                     ". Make room, or choose another folder.");
  }
  if (free < 3 * each)
    session.host.notice(concat("The disk has ", format_bytes(free),
                               " free, and the checkpoints will take up to ", format_bytes(3 * each), "."));
}

void tell_of_idle_workers(const Session& session) {
  const int64_t group = std::max<int64_t>(session.task->group_size(), 1);
  const int64_t units = ceil_div(std::ssize(session.training_steps().after({}).value().examples), group);
  if (units >= session.team.size()) return;
  session.host.notice(concat("A step has work for only ", units, " of the ", session.team.size(),
                             " workers. Raise batch", group > 1 ? ", or lower model.norm_group." : "."));
}

Reply conclusion(const Options& options, const TrainingState& state, const Trainer::Summary& summary) {
  Reply reply{.result = {{"out", options.out.string()}, {"step", state.progress.steps}}};
  if (!summary.last_step.is_null()) reply.result["loss"] = summary.last_step["loss"];
  if (!summary.last_validation.is_null()) reply.result["valid"] = summary.last_validation;
  if (summary.signal != 0) reply.result["signal"] = summary.signal;
  if (summary.stopped_by != 0) reply.result["stopped"] = true;
  if (summary.stopped_by != 0 && summary.stopped_by != kStoppedByHost)
    reply.status = kSignalled + summary.stopped_by;
  reply.text = concat(summary.stopped_by == 0 ? "Trained to step " : "Stopped after step ",
                      state.progress.steps, ", and saved in ", options.out.string(),
                      summary.stopped_by == 0 ? "." : ". The same command goes on from there.");
  return reply;
}

}  // namespace

Reply plan(const Request& request, const Host& host) {
  Session session(request, host);
  session.open_training_data(request.run);
  session.survey({}, Purpose::kEvaluate, true);
  return report_plan(session, session.planner->plan(session.fixed, session.budget), true);
}

Reply train(const Request& request, const Host& host) {
  Session session(request, host);
  const Options& options = session.options;
  if (!options.lengths.empty())
    throw InputError("data.lengths holds no audio, so it is only for `voxfit plan`. Use data.train.");
  if (options.out.empty()) throw InputError("out is not set. Add out=FOLDER, where the run will be kept.");
  if (options.length.steps == 0 && options.length.epochs == 0)
    throw InputError("The run has no length. Add steps=N or epochs=N.");
  Team& team = session.team;
  if (options.workers != team.size())
    throw InputError("devices is ", options.workers, ", but this program has started only one worker.");
  std::optional<RunWriter> writer;
  if (team.leads()) writer.emplace(options.out);

  // The vocabulary and the weights come from `out` when resuming, else from the run that is the recipe.
  const std::optional<Checkpoint> resumed = checkpoint_to_resume(session);
  std::error_code absent;
  const bool names_other_run = !request.run.empty() && !equivalent(request.run, options.out, absent);
  const Path source = resumed ? options.out : (names_other_run ? request.run : options.start.run);
  const bool from_other_run = !resumed && !source.empty();
  if (!source.empty()) session.compare_with(source, resumed.has_value());
  const Path weights = from_other_run && options.weights.empty()
                           ? session.best.file_for(RunFolder(source), options.checkpoint, host.notice)
                           : options.weights;
  // The others find the leader's index in the cache.
  if (!team.leads()) team.meet();
  session.open_training_data(source, resumed.has_value());
  session.require_sound_data();
  if (team.leads()) team.meet();
  require_agreement(session);

  TrainingState state = resumed ? resumed_state(session, *resumed) : first_state(session);
  session.block_change = state.block_change;
  const double done = session.training_steps().share_done(state.progress);
  const RunFolder run(options.out);
  const bool lacks_validation = resumed && session.other && !run.was_validated_at(state.progress.steps);
  if (done >= 1 && team.each(lacks_validation ? 1 : 0).front() == 0) {
    if (team.leads() && !exists(run.average_weights())) session.best.average(run);
    team.part();
    Json result = {{"out", options.out.string()}, {"step", state.progress.steps}};
    run.for_each_validation([&](const Json& line) { result["valid"] = line; });
    return {kDone, result,
            concat(resumed ? options.out.string() : "The model", " is already trained, to step ",
                   state.progress.steps, ". Raise steps or epochs to go on.")};
  }

  session.survey(done < 1 ? state.progress : Progress{}, Purpose::kEvaluate);
  const Plan plan = plan_for(session, state);
  Reply planned = report_plan(session, plan, false);
  if (!plan.fits) return planned;
  if (team.leads()) host.notice(planned.text);
  if (team.leads()) require_disk_space(session);
  if (team.leads()) tell_of_idle_workers(session);
  team.meet();

  session.allocate(plan);
  Parameters& parameters = session.task->parameters();
  if (resumed) {
    resumed->read_tensors(parameters, session.optimizer);
  } else {
    fill_first_weights(session, weights);
  }
  team.broadcast(parameters.weights(), 0);
  parameters.round_operands();
  if (state.progress.steps > 0 && team.leads()) {
    host.notice(concat("Resuming after step ", state.progress.steps, ", at ", std::round(1000 * done) / 10,
                       "% of the run."));
  }
  if (session.hardware.operand_type != at::kHalf) {
    state.loss_scale = 1;
    state.steps_at_scale = 0;
  } else if (state.loss_scale == 1 && state.steps_at_scale == 0) {
    state.loss_scale = kFirstLossScale;
  }
  state.plan_basis = plan_basis(session);
  state.limits = plan.limits;

  session.task->begin_training();
  Json stored = session.stored_settings();
  if (from_other_run) stored["start.run"] = absolute(source).string();
  if (writer) writer->begin(stored, resumed ? state.progress.steps : 0);
  if (writer && !resumed) session.task->save_vocabulary(options.out);
  if (writer) {
    Overview(run).note_start(resumed ? state.progress.steps : 0, plan.peak_bytes(session.hardware.device),
                             plan.budget.device, *session.training);
  }

  const std::vector<Survey>& surveys = session.planner->surveys();
  const Trainer trainer{*session.task,
                        session.hardware,
                        session.optimizer,
                        session.schedule,
                        session.runner(),
                        surveys.front(),
                        session.other ? &surveys.back() : nullptr,
                        writer ? &*writer : nullptr,
                        host,
                        session.best,
                        options.save_every,
                        options.valid_every,
                        options.each_epoch};
  // So that it no longer depends on the other run.
  if (from_other_run) trainer.save(state);
  const Trainer::Summary summary = trainer.train(state, resumed || from_other_run);
  team.part();
  Reply reply = conclusion(options, state, summary);
  reply.result["plan"] = planned.result;
  return reply;
}

}  // namespace voxfit::verbs
