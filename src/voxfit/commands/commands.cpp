#include "voxfit/commands/commands.h"

#include "voxfit/commands/plan_report.h"
#include "voxfit/commands/session.h"
#include "voxfit/plan/overheads.h"
#include "voxfit/train/evaluation.h"
#include "voxfit/train/trainer.h"

namespace voxfit {
namespace {

void add_faults(const FaultyData& error, Reply& reply) {
  reply.status = kBadInput;
  reply.result["error"] = error.what();
  for (const Fault& fault : error.faults)
    reply.result["faults"].push_back(
        {{"file", fault.file}, {"line", fault.line}, {"message", fault.message}});
}

Path checkpoint_of(const Path& run) {
  const std::optional<Path> checkpoint = RunFolder(run).newest_checkpoint();
  if (!checkpoint) throw InputError(run.string(), ": has no checkpoint yet. Train it first.");
  return *checkpoint;
}

// A plan for what will really run. Memory that was stated but is not there would end in a kill, not in an
// error.
Plan plan_to_run(Session& session) {
  const int64_t obtainable = obtainable_bytes(session.hardware.device);
  Plan plan = session.planner->plan(session.fixed, session.budget);
  if (!plan.fits || plan.peak_bytes(session.hardware.device) <= obtainable) return plan;
  session.budget.device = obtainable - obtainable / 20;
  session.host.notice(concat("Only ", format_bytes(obtainable), " is free, so the budget is ",
                             format_bytes(session.budget.device), "."));
  return session.planner->plan(session.fixed, session.budget);
}

Reply check(const Request& request, const Host& host) {
  Reply reply{.result = {{"examples", 0}, {"seconds", 0}, {"faults", Json::array()}}};
  Session session(request, host);
  std::vector<Fault> faults;
  try {
    session.open_training_data(request.run);
    faults = session.faults();
  } catch (const InputError& error) {
    faults.push_back(
        {(session.training ? session.options.valid : session.options.train).string(), 0, error.what()});
  }
  for (const Dataset* dataset : {session.training.get(), session.other.get()}) {
    if (dataset == nullptr) continue;
    double seconds = 0;
    for (int64_t example = 0; example < dataset->size(); ++example) seconds += dataset->seconds(example);
    (dataset == session.training.get() ? reply.result : reply.result["valid"])
        .update({{"examples", dataset->size()}, {"seconds", seconds}});
    reply.text += concat(reply.text.empty() ? "" : "\n", dataset->name(), ": ", dataset->size(),
                         " examples, ", format_seconds(seconds));
  }
  if (faults.empty()) {
    reply.text += "\nNo faults.";
  } else {
    add_faults(FaultyData(std::move(faults)), reply);
  }
  return reply;
}

Reply plan(const Request& request, const Host& host) {
  Session session(request, host);
  session.open_training_data(request.run);
  session.survey({}, Purpose::kEvaluate, true);
  return report_plan(session, session.planner->plan(session.fixed, session.budget), true);
}

// What a stored plan was made for. While it stays the same, and the plan fits, a resumed run splits its steps
// as before.
std::string plan_basis(const Session& session) {
  const Json& values = session.settings.resolved();
  return concat(name_of(session.hardware.device), " ", name_of(session.hardware.operand_type),
                " memory=", session.options.memory.text, " batch=", values["batch"].get<std::string>());
}

Reply train(const Request& request, const Host& host) {
  Session session(request, host);
  const Options& options = session.options;
  if (!options.lengths.empty())
    throw InputError("data.lengths holds no audio, so it is only for `voxfit plan`. Use data.train.");
  if (options.out.empty()) throw InputError("out is not set. Add out=FOLDER, where the run will be kept.");
  RunWriter writer(options.out);

  // The weights come from `out` when resuming, else from the run that is the recipe, else from the seed.
  const std::optional<Path> resumed = RunFolder(options.out).newest_checkpoint();
  const bool from_other_run =
      !resumed && !request.run.empty() && !std::filesystem::equivalent(request.run, options.out);
  const Path source = resumed ? options.out : (from_other_run ? request.run : "");
  if (!source.empty()) session.compare_with(source, resumed.has_value());
  session.open_training_data(source);
  session.require_sound_data();

  TrainingState state = resumed ? RunFolder::read_state(*resumed)
                                : TrainingState{.data_fingerprint = session.training->fingerprint()};
  if (state.data_fingerprint != session.training->fingerprint()) {
    throw InputError(options.train.string(), " is not the data that ", options.out.string(),
                     " was trained on. To start from its weights on this data, run `voxfit train ",
                     options.out.string(), " data.train=", options.train.string(), " out=ANOTHER`.");
  }
  Reply reply{.result = {{"out", options.out.string()}, {"step", state.progress.steps}}};
  if (session.training_steps().share_done(state.progress) >= 1) {
    reply.text = concat(options.out.string(), " is already trained, to step ", state.progress.steps,
                        ". Raise steps or epochs to go on.");
    return reply;
  }

  session.survey(state.progress, Purpose::kEvaluate);
  Plan plan;
  if (state.plan_basis == plan_basis(session))
    plan = session.planner->plan_with(session.fixed, session.budget, state.limits);
  if (!plan.fits || plan.peak_bytes(session.hardware.device) > obtainable_bytes(session.hardware.device))
    plan = plan_to_run(session);
  Reply planned = report_plan(session, plan, false);
  if (!plan.fits) return planned;
  host.notice(planned.text);
  reply.result["plan"] = planned.result;

  session.allocate(plan);
  Parameters& parameters = session.task->parameters();
  if (source.empty()) {
    parameters.initialize(options.seed.named("weights"));
  } else {
    RunFolder::read_weights(checkpoint_of(source), parameters);
  }
  if (resumed) {
    RunFolder::read_moments(*resumed, parameters, session.optimizer);
    host.notice(concat("Resuming after step ", state.progress.steps, "."));
  }
  if (session.hardware.operand_type != at::kHalf) {
    state.loss_scale = 1;
  } else if (state.plan_basis.find("fp16") == std::string::npos) {
    state.loss_scale = kFirstLossScale;
  }
  state.plan_basis = plan_basis(session);
  state.limits = plan.limits;
  writer.begin(session.stored_settings(), state.progress.steps);
  if (!resumed) session.task->save_vocabulary(options.out);
  // A run that is killed before its first checkpoint starts again from the seed, and would lose these
  // weights.
  if (from_other_run) writer.save(state, parameters, session.optimizer);

  const std::vector<Survey>& surveys = session.planner->surveys();
  const Trainer trainer{*session.task,
                        session.hardware,
                        session.optimizer,
                        session.schedule,
                        session.runner(),
                        surveys.front(),
                        session.other ? &surveys.back() : nullptr,
                        writer,
                        host,
                        options.save_every,
                        options.valid_every};
  const Trainer::Summary summary = trainer.train(state);
  if (!summary.last_step.is_null())
    reply.result.update({{"step", state.progress.steps}, {"loss", summary.last_step["loss"]}});
  if (!summary.last_validation.is_null()) reply.result["valid"] = summary.last_validation;
  reply.status = summary.stopped_by == 0 ? kDone : kSignalled + summary.stopped_by;
  reply.text = concat(summary.stopped_by == 0 ? "Trained to step " : "Stopped after step ",
                      state.progress.steps, ", and saved in ", options.out.string(),
                      summary.stopped_by == 0 ? "." : ". The same command goes on from there.");
  return reply;
}

// Loads a run's newest weights, and calls `use` with the survey of the files or of `data.valid`.
Reply with_trained_model(const Request& request, const Host& host, Purpose purpose,
                         const std::function<Reply(Session&, const Survey&)>& use) {
  if (request.run.empty())
    throw InputError("`voxfit ", request.command,
                     "` needs a trained model. Name a run's folder, not a recipe.");
  Session session(request, host);
  session.compare_with(request.run, false);
  const Path checkpoint = checkpoint_of(request.run);
  if (request.files.empty() && session.options.valid.empty()) {
    throw InputError("There is nothing to ",
                     purpose == Purpose::kPredict ? "transcribe. Name audio files, or add" : "evaluate. Add",
                     " data.valid=FILE.");
  }
  session.open_run_with(request.run, {.manifest = session.options.valid, .files = request.files});
  session.survey({}, purpose);
  const Plan plan = plan_to_run(session);
  if (!plan.fits) return report_plan(session, plan, false);
  session.allocate(plan);
  RunFolder::read_weights(checkpoint, session.task->parameters());
  return use(session, session.planner->surveys().front());
}

Reply eval(const Request& request, const Host& host) {
  return with_trained_model(request, host, Purpose::kEvaluate, [&](Session& session, const Survey& survey) {
    const Json scores = evaluate(*session.task, session.runner(), survey, host);
    return Reply{
        kDone, scores,
        concat(session.other->name(), ", ", session.other->size(), " examples: ", describe_scores(scores))};
  });
}

Reply transcribe(const Request& request, const Host& host) {
  return with_trained_model(request, host, Purpose::kPredict, [&](Session& session, const Survey& survey) {
    Reply reply;
    for_each_result(session.runner(), survey, host, "transcribing", [&](const StepResult& result) {
      for (size_t index = 0; index < result.step.examples.size(); ++index) {
        const std::string path = session.other->source_of(result.step.examples[index].id);
        reply.result["transcripts"].push_back({{"path", path}, {"text", result.outcome.outputs[index]}});
        reply.text += concat(reply.text.empty() ? "" : "\n", path, "\t", result.outcome.outputs[index]);
      }
    });
    return reply;
  });
}

}  // namespace

Reply run_command(const Request& request, const Host& host) {
  static const std::map<std::string, Reply (*)(const Request&, const Host&)> commands{
      {"check", check}, {"plan", plan}, {"train", train}, {"eval", eval}, {"transcribe", transcribe}};
  const auto failed = [](int status, const std::exception& error) {
    return Reply{status, {{"error", error.what()}}, ""};
  };
  try {
    if (!commands.contains(request.command))
      throw InputError("There is no command named ", request.command, ".");
    if (!request.files.empty() && request.command != "transcribe") {
      throw InputError("`voxfit ", request.command, "` takes settings as key=value, but got ",
                       request.files.front(), ".");
    }
    return commands.at(request.command)(request, host);
  } catch (const FaultyData& error) {
    Reply reply;
    add_faults(error, reply);
    return reply;
  } catch (const InputError& error) {
    return failed(kBadInput, error);
  } catch (const DoesNotFit& error) {
    return failed(kDoesNotFit, error);
  } catch (const OutOfMemory& error) {
    return failed(kDoesNotFit, Error("Out of memory before the first step: ", error.what(),
                                     ". Something else has taken memory that was free."));
  } catch (const Error& error) {
    return failed(kFailed, error);
  } catch (const std::filesystem::filesystem_error& error) {
    return failed(kFailed, Error(error.path1().string(), ": ", error.code().message(), "."));
  }
}

}  // namespace voxfit
