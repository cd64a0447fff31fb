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
              const std::function<void()>& between_steps) {
  const Dataset& dataset = survey.workload.steps.dataset();
  const std::unique_ptr<Scorer> scorer = task.make_scorer();
  double loss = 0;
  double denominator = 0;
  for_each_result(runner, survey, host, "evaluating", [&](const StepResult& result) {
    loss += result.loss_sum();
    denominator += result.denominator;
    for (size_t index = 0; index < result.step.examples.size(); ++index) {
      scorer->add(dataset.reference(result.step.examples[index].id), result.outcome.outputs[index]);
    }
    between_steps();
  });
  Json scores = {{"loss", loss / denominator}};
  scores.update(scorer->rates());
  scores["examples"] = dataset.size();
  return scores;
}

std::string describe_scores(const Json& scores) {
  std::string text = concat("loss ", std::setprecision(4), scores.at("loss").get<double>());
  for (const auto& [name, value] : scores.items()) {
    if (name == "loss" || !value.is_number_float()) continue;
    std::string label = name;
    std::ranges::transform(label, label.begin(),
                           [](char letter) { return std::toupper(letter, std::locale::classic()); });
    text += concat(", ", label, " ", std::fixed, std::setprecision(2), 100 * value.get<double>(), "%");
  }
  return text;
}

}  // namespace voxfit
