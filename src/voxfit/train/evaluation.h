#pragma once

#include <nlohmann/json.hpp>

#include "voxfit/train/step_runner.h"

namespace voxfit {

// Calls `use` with the results of each of the survey's steps, and shows progress under `stage`.
void for_each_result(StepRunner& runner, const Survey& survey, const Host& host, const std::string& stage,
                     const std::function<void(const StepResult&)>& use);

struct Evaluation {
  Json scores;   // `loss`, the scorer's rates, and `examples`
  Json samples;  // of a recogniser: a few `where`, `said` and `heard`, from all over the data
};

// `between_steps` may throw to stop it. The trials' scores are written to `trials`, if that is set.
Evaluation evaluate(
    const Task& task, StepRunner& runner, const Survey& survey, const Host& host,
    const std::function<void()>& between_steps = [] {}, const Path& trials = {});

// "loss 1.23, WER 4.50%, CER 2.10%"
std::string describe_scores(const Json& scores);

}  // namespace voxfit
