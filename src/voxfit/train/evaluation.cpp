#include "voxfit/train/evaluation.h"

#include <iomanip>
#include <nlohmann/json.hpp>

namespace voxfit {

void for_each_result(StepRunner& runner, const Survey& survey, const Host& host, const std::string& stage,
                     const std::function<void(const StepResult&)>& use) {
  Progress progress;
  while (const std::optional<StepResult> result = runner.run(survey, progress)) {
    use(*result);
    progress = result->step.after();
    host.progress(stage, survey.workload.steps.share_done(progress), "");
  }
}

Evaluation evaluate(const Task& task, StepRunner& runner, const Survey& survey, const Host& host,
                    const std::function<void()>& between_steps, const Path& trials) {
  const Dataset& dataset = survey.workload.steps.dataset();
  const std::unique_ptr<Scorer> scorer = task.make_scorer(dataset);
  constexpr int64_t kMostSamples = 20;
  const int64_t between_samples = task.use() == "transcribe" ? ceil_div(dataset.size(), kMostSamples) : 0;
  Json samples = Json::array();
  double loss = 0;
  double denominator = 0;
  for_each_result(runner, survey, host, "evaluating", [&](const StepResult& result) {
    loss += result.loss_sum();
    denominator += result.denominator;
    for (size_t index = 0; index < result.step.examples.size(); ++index) {
      const int64_t id = result.step.examples[index].id;
      const Output& output = result.outcome.outputs[index];
      scorer->add(id, output);
      if (between_samples > 0 && id % between_samples == 0)
        samples.push_back(
            {{"where", dataset.where(id)}, {"said", dataset.reference(id)}, {"heard", output.text}});
    }
    between_steps();
  });
  Json scores = {{"loss", loss / denominator}};
  scorer->finish(scores);
  if (!trials.empty()) scorer->write_trials(trials);
  scores["examples"] = dataset.size();
  return {scores, samples};
}

std::string describe_scores(const Json& scores) {
  std::string text = concat("loss ", std::setprecision(4), scores.at("loss").get<double>());
  struct Figure {
    const char *name, *label;
    bool percent;
  };
  for (const Figure figure : {Figure{"wer", "WER", true},
                              {"cer", "CER", true},
                              {"perplexity", "perplexity", false},
                              {"eer", "EER", true},
                              {"min_dcf", "minDCF", false}}) {
    if (!scores.contains(figure.name)) continue;
    text += concat(", ", figure.label, " ", std::fixed, std::setprecision(figure.percent ? 2 : 3),
                   (figure.percent ? 100 : 1) * scores[figure.name].get<double>(), figure.percent ? "%" : "");
  }
  return text;
}

}  // namespace voxfit
