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

Json evaluate(const Task& task, StepRunner& runner, const Survey& survey, const Host& host,
              const std::function<void()>& between_steps, const Path& trials) {
  const Dataset& dataset = survey.workload.steps.dataset();
  const std::unique_ptr<Scorer> scorer = task.make_scorer(dataset);
  double loss = 0;
  double denominator = 0;
  for_each_result(runner, survey, host, "evaluating", [&](const StepResult& result) {
    loss += result.loss_sum();
    denominator += result.denominator;
    for (size_t index = 0; index < result.step.examples.size(); ++index) {
      scorer->add(result.step.examples[index].id, result.outcome.outputs[index]);
    }
    between_steps();
  });
  Json scores = {{"loss", loss / denominator}};
  scorer->finish(scores);
  if (!trials.empty()) scorer->write_trials(trials);
  scores["examples"] = dataset.size();
  return scores;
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
