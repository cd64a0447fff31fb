// The commands that use a trained model.

#include "voxfit/commands/embedding_file.h"
#include "voxfit/commands/plan_report.h"
#include "voxfit/commands/verbs.h"
#include "voxfit/train/evaluation.h"
#include "voxfit/train/safetensors.h"

namespace voxfit::verbs {

namespace {

Path weights_to_use(const Request& request, const Session& session) {
  if (!request.run.empty()) session.compare_with(request.run, false);
  if (!session.options.weights.empty()) return session.options.weights;
  if (!request.run.empty())
    return session.best.file_for(RunFolder(request.run), session.options.checkpoint, session.host.notice);
  throw InputError("`voxfit ", request.command,
                   "` needs a trained model. Name a run's folder or a pretrained model, not a recipe.");
}

// Loads the weights, and calls `use` with the survey of what the command line gives or else of `data.valid`.
Reply with_trained_model(const Request& request, const Host& host, Purpose purpose,
                         const std::function<Reply(Session&, const Survey&)>& use) {
  Session session(request, host);
  const bool has_weights = session.task->measured() != nullptr;
  const Path weights = has_weights ? "" : weights_to_use(request, session);
  if (purpose == Purpose::kPredict && request.command != session.task->use())
    throw InputError("This model cannot ", request.command, ". Use `voxfit ", session.task->use(), "`.");
  if (request.given.empty() && session.options.valid.empty() && request.command != "generate") {
    throw InputError(
        "There is nothing to ",
        purpose == Purpose::kPredict ? request.command + ". Name audio files, or add" : "evaluate. Add",
        " data.valid=FILE.");
  }
  session.open_for_use(request.run,
                       {.manifest = session.options.valid, .given = request.given, .purpose = purpose});
  session.survey({}, purpose);
  const Plan plan = session.plan_to_run();
  if (!plan.fits) return report_plan(session, plan, false);
  session.allocate(plan);
  Parameters& parameters = session.task->parameters();
  if (!has_weights) read_safetensors(weights, parameters.held());
  parameters.round_operands();
  return use(session, session.planner->surveys().front());
}

template <class Use>
void for_each_output(Session& session, const Survey& survey, const std::string& stage, Use use) {
  for_each_result(session.runner(), survey, session.host, stage, [&](const StepResult& result) {
    for (size_t index = 0; index < result.step.examples.size(); ++index)
      use(result.step.examples[index].id, result.outcome.outputs[index]);
  });
}

void add_line(Reply& reply, const std::string& line) {
  reply.text += reply.text.empty() ? line : '\n' + line;
}

}  // namespace

Reply eval(const Request& request, const Host& host) {
  return with_trained_model(request, host, Purpose::kEvaluate, [&](Session& session, const Survey& survey) {
    const Json scores =
        evaluate(*session.task, session.runner(), survey, host, [] {}, session.options.scores).scores;
    return Reply{
        kDone, scores,
        concat(session.other->name(), ", ", session.other->size(), " examples: ", describe_scores(scores))};
  });
}

Reply transcribe(const Request& request, const Host& host) {
  return with_trained_model(request, host, Purpose::kPredict, [&](Session& session, const Survey& survey) {
    Reply reply;
    for_each_output(session, survey, "transcribing", [&](int64_t example, const Output& output) {
      const std::string path = session.other->source_of(example);
      Json entry = {{"path", path}, {"id", session.other->id_of(example)}, {"text", output.text}};
      std::string line = concat(path, "\t", output.text);
      if (output.words) {
        entry["words"] = Json::array();
        for (const auto& [word, start, end] : *output.words) {
          line += concat(entry["words"].empty() ? "\t" : " ", start, "-", end);
          entry["words"].push_back({{"word", word}, {"start_ms", start}, {"end_ms", end}});
        }
      }
      reply.result["transcripts"].push_back(std::move(entry));
      add_line(reply, line);
    });
    return reply;
  });
}

Reply generate(const Request& request, const Host& host) {
  return with_trained_model(request, host, Purpose::kPredict, [&](Session& session, const Survey& survey) {
    Reply reply;
    for_each_output(session, survey, "generating", [&](int64_t example, const Output& output) {
      reply.result["texts"].push_back({{"prompt", session.other->reference(example)}, {"text", output.text}});
      add_line(reply, output.text);
    });
    return reply;
  });
}

Reply embed(const Request& request, const Host& host) {
  return with_trained_model(request, host, Purpose::kPredict, [&](Session& session, const Survey& survey) {
    const Dataset& dataset = *session.other;
    const Path& out = session.options.out;
    Reply reply{.result = {{"examples", dataset.size()}}};
    if (out.empty()) {
      constexpr int64_t kMostPrinted = 100;
      if (dataset.size() > kMostPrinted)
        throw InputError(dataset.size(),
                         " embeddings are too many to print. Add out=NAME.npy or out=NAME.ark.");
      for_each_output(session, survey, "embedding", [&](int64_t example, const Output& output) {
        reply.result["embeddings"].push_back({{"id", dataset.id_of(example)}, {"values", output.embedding}});
        std::string line = dataset.id_of(example) + " [";
        for (const float value : output.embedding) line += concat(" ", value);
        add_line(reply, line + " ]");
      });
      return reply;
    }
    EmbeddingFile file(out, dataset.size());
    for_each_output(session, survey, "embedding", [&](int64_t example, const Output& output) {
      file.add(dataset.id_of(example), output.embedding);
    });
    file.commit();
    reply.result.update({{"out", out.string()}, {"ids", file.list().string()}});
    reply.text = concat("Wrote ", dataset.size(), " embeddings to ", out.string(), ", and their ids to ",
                        file.list().string(), ".");
    return reply;
  });
}

Reply locate(const Request& request, const Host& host) {
  const Json stored = RunFolder(request.run).settings();
  Json values = stored;
  values.update(flattened(request.overrides));
  Settings settings(values);
  const BestWeights best(settings, {stored.value("best_by", "loss")});
  const std::string choice = settings.choice("checkpoint", {"last", "best", "average"});
  return {.result = {{"weights", best.file_for(RunFolder(request.run), choice, host.notice).string()},
                     {"settings", stored}}};
}

Reply export_model(const Request& request, const Host& host) {
  const Session session(request, host);
  const Path& out = session.options.out;
  if (request.run.empty()) throw InputError("`voxfit export` needs a run's folder.");
  if (out.empty() || !is_directory(out) || !is_empty(out)) throw InputError("out must be an empty folder.");
  const Path weights = weights_to_use(request, session);
  session.task->load_vocabulary(request.run);
  session.task->export_to(out);
  copy_file(weights, out / "model.safetensors");
  return {.result = {{"settings", session.stored_settings()}}};
}

}  // namespace voxfit::verbs
