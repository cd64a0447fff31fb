#include <ATen/TensorOperators.h>
#include <gmock/gmock.h>

#include <fstream>

#include "support/device.h"
#include "support/scratch_folder.h"
#include "support/wav.h"
#include "voxfit/commands/commands.h"
#include "voxfit/commands/session.h"
#include "voxfit/ops/buffers.h"
#include "voxfit/train/trainer.h"

namespace voxfit {
namespace {

using testing::HasSubstr;

struct Model {
  std::string name;
  Json keys;
  Json others = Json::object();
};

Json conformer(const Json& more) {
  Json keys = {{"layers", 2}, {"width", 32}, {"heads", 2}, {"kernel", 7}, {"subsampling_channels", 8}};
  keys.update(more);
  return keys;
}

Json paraformer(const std::string& variant) {
  const Json small = {{"layers", 2}, {"hidden", 24}, {"kernel", 5}};
  Json keys = small;
  keys.update({{"family", "paraformer"},
               {"variant", variant},
               {"width", 32},
               {"ctc_weight", 0.2},
               {"decoder", small}});
  if (variant == "seaco") keys["hotword_decoder"] = small;
  return keys;
}

std::vector<Model> models() {
  return {
      {"LstmPredictorWithCtc",
       conformer(
           {{"predictor_width", 24}, {"predictor_layers", 2}, {"joint_width", 40}, {"ctc_weight", 0.3}})},
      {"StatelessRelu",
       conformer(
           {{"predictor", "stateless"}, {"predictor_width", 24}, {"joint", "relu"}, {"joint_width", 40}})},
      {"BiCif", paraformer("bicif"), {{"features.stride", 2}}},
      {"Contextual", paraformer("contextual"), {{"loss.hotword_group", 3}, {"features.stack", 2}}},
      {"Seaco",
       paraformer("seaco"),
       {{"freeze", "encoder.encoders0,decoder.after_norm"}, {"features.mel_bins", 20}}},
      {"Ctc", conformer({{"family", "ctc"}, {"subsampling", 2}})},
      {"LstmAdditive",
       {{"encoder", "lstm"},
        {"layers", 2},
        {"width", 16},
        {"predictor_width", 24},
        {"joint", "additive"},
        {"joint_width", 20},
        {"vocab_size", 50}}}};
}

class Training : public testing::TestWithParam<Model> {
 protected:
  Training() {
    const bool is_paraformer = GetParam().keys.contains("variant");  // which takes no empty text
    std::string manifest = "path\ttext\n";
    for (uint64_t clip = 0; clip < 12; ++clip) {
      write_wav(folder / concat(clip, ".wav"), white_noise({clip}, 6000 + Key{clip}.at(1).below(30000)));
      manifest +=
          concat(clip, ".wav\t",
                 std::string("the quick brown fox").substr(clip, clip % 7 + (is_paraformer ? 2 : 0)), "\n");
    }
    folder.write("train.tsv", manifest);
    host.notice = [this](const std::string& text) { notices += text + "\n"; };
  }

  Request request(const std::string& out, const Json& overrides = Json::object()) const {
    Json recipe = {
        {"model", GetParam().keys},
        {"data.train", folder / "train.tsv"},
        {"out", folder / out},
        {"device", test_device_name()},
        {"precision", "fp32"},
        {"batch", 8},
        {"steps", 4},
        {"features.mel_bins", 23},
        {"augment", {{"speeds", {0.9, 1.1}}, {"freq_masks", 1}, {"freq_width", 5}, {"time_masks", 1}}}};
    recipe.update(GetParam().others);
    return {"train", recipe, {}, overrides, {}};
  }

  std::vector<Json> metrics(const std::string& out) const {
    std::vector<Json> lines;
    std::ifstream log(folder / out / "metrics.jsonl");
    for (std::string line; std::getline(log, line);) lines.push_back(Json::parse(line));
    return lines;
  }

  // A GPU's attention draws its dropout by micro-batch.
  static Json with_keyed_dropout() {
    return {{"dropout", test_device() == Device::kCuda && !GetParam().keys.contains("encoder") ? 0 : 0.2}};
  }

  struct StepGradient {
    double loss;
    Tensor gradient;
    int64_t micro_batches;
  };

  // Of the first step, under the ample plan or the smallest.
  StepGradient first_step(const Json& overrides, bool smallest, Type weights_rounded_to = at::kFloat) const {
    Session session(request("unused", overrides), host);
    session.open_training_data({});
    session.survey({}, Purpose::kEvaluate);
    const int64_t floor = session.planner->min_bytes(session.fixed, 0);
    const Plan plan =
        session.planner->plan(session.fixed, {smallest ? floor : floor + kGiB, session.budget.host});
    EXPECT_EQ(plan.recomputed_blocks > 0, smallest);
    session.allocate(plan);
    session.task->parameters().initialize({1});
    const Tensor& weights = session.task->parameters().weights();
    weights.copy_(weights.to(weights_rounded_to));
    const StepResult result = session.runner().run(session.planner->surveys().front(), {}).value();
    return {result.loss_sum(), session.task->parameters().gradients().cpu().to(at::kDouble),
            result.micro_batches};
  }

  const ScratchFolder folder;
  Host host;
  std::string notices;
};

TEST_P(Training, AStepIsTheSameInOneMicroBatchAndInMany) {
  for (const Json& dropout : {Json{{"dropout", 0}}, with_keyed_dropout()}) {
    const StepGradient whole = first_step(dropout, false);
    const StepGradient split = first_step(dropout, true);
    EXPECT_EQ(whole.micro_batches, 1);
    EXPECT_GE(split.micro_batches, 4);
    EXPECT_NEAR(split.loss / whole.loss, 1, 1e-5);
    EXPECT_LT((split.gradient - whole.gradient).norm().item<double>(),
              1e-5 * whole.gradient.norm().item<double>());
  }
}

TEST_P(Training, NarrowProductsGiveNearlyTheSameGradient) {
  const StepGradient exact = first_step({{"dropout", 0}}, false);
  const auto error_of = [&](const StepGradient& own) {
    return ((own.gradient - exact.gradient).norm() / exact.gradient.norm()).item<double>();
  };
  // SeACo's whole gradient passes through two decoders' ReLUs, of which any rounding flips a few. So its
  // yardstick is what rounding the weights alone does, with all arithmetic in fp32.
  const bool is_seaco = GetParam().name == "Seaco";
  const double from_weights = is_seaco ? error_of(first_step({{"dropout", 0}}, false, at::kBFloat16)) : 0;
  for (const auto& [precision, tolerance, share] :
       {std::tuple("bf16", 4e-2, 2), std::tuple("fp16", 1e-2, 1)}) {
    const StepGradient narrow = first_step({{"dropout", 0}, {"precision", precision}}, false);
    EXPECT_NEAR(narrow.loss / exact.loss, 1, tolerance / 4);
    EXPECT_LT(error_of(narrow), is_seaco ? share * from_weights : tolerance) << precision;
  }
}

TEST_P(Training, AUsedModelHoldsItsFactorsOnlyInBf16AndScoresAsInTraining) {
  const Json keys = {{"precision", "bf16"}, {"data.valid", folder / "train.tsv"}};
  const Reply trained = run_command(request("run", keys), host);
  const Request use{
      "eval", {}, folder / "run", Json{{"precision", "bf16"}, {"device", test_device_name()}}, {}};
  const Reply used = run_command(use, host);
  EXPECT_NEAR(used.result.at("loss").get<double>() / trained.result.at("valid").at("loss").get<double>(), 1,
              1e-4);

  Session session(use, host);
  session.open_for_use(use.run, {.manifest = folder / "train.tsv"});
  session.survey({}, Purpose::kEvaluate);
  int64_t in_fp32 = 0;
  for (const Parameter& parameter : session.task->parameters().all())
    in_fp32 += parameter.value.defined() ? parameter.value.numel() : 0;
  EXPECT_LT(in_fp32, session.task->parameters().count() / 3);
}

TEST_P(Training, AFailedAllocationAnywhereInAStepLosesNothing) {
  std::vector<int64_t> made_by_step;
  host.progress = [&](const std::string& stage, double /*share*/, const std::string& /*figures*/) {
    if (stage == "training") made_by_step.push_back(allocations_made());
  };
  ASSERT_EQ(run_command(request("unbroken", with_keyed_dropout()), host).status, kDone);
  const int64_t in_second_step = made_by_step[1] - made_by_step[0];
  const std::vector<Json> expected = metrics("unbroken");

  constexpr int64_t kSamples = 12;
  for (int64_t sample = 0; sample <= kSamples; ++sample) {
    notices.clear();
    host.progress = [&](const std::string& stage, double share, const std::string& /*figures*/) {
      if (stage == "training" && share == 0.25) fail_allocation(1 + (in_second_step - 1) * sample / kSamples);
    };
    ASSERT_EQ(run_command(request(concat(sample), with_keyed_dropout()), host).status, kDone);
    EXPECT_THAT(notices, HasSubstr("Doing the step again"));
    const std::vector<Json> found = metrics(concat(sample));
    ASSERT_EQ(found.size(), expected.size());
    EXPECT_GT(found[2]["micro_batches"], expected[2]["micro_batches"]);
    for (size_t step = 0; step < found.size(); ++step) {
      for (const char* key : {"loss", "grad_norm"})
        EXPECT_NEAR(found[step][key].get<double>() / expected[step][key].get<double>(), 1, 1e-4);
    }
  }
}

TEST_P(Training, TheUpdateAllocatesNothingAndIsTheSameWithMomentsOnTheHost) {
  std::vector<Tensor> weights;
  for (const bool on_host : {false, true}) {
    Session session(request("unused"), host);
    Parameters& parameters = session.task->parameters();
    session.open_training_data({});
    parameters.allocate(test_device(), at::kBFloat16, true);
    parameters.initialize({1});
    session.optimizer.allocate(parameters, test_device(), on_host);
    const int64_t before = allocations_made();
    for (uint64_t update = 1; update <= 3; ++update) {
      fill_uniform(test_device(), parameters.gradients(), {.spread = 1}, {update});
      session.optimizer.update({0.1, session.optimizer.gradient_norm(1), 1, static_cast<int64_t>(update)});
    }
    EXPECT_EQ(allocations_made(), before);
    EXPECT_TRUE(parameters.operands().equal(parameters.weights().to(at::kBFloat16)));
    weights.push_back(parameters.weights().cpu().clone());
  }
  EXPECT_TRUE(weights[0].equal(weights[1]));
}

// Trains ten steps, with NaN put into the gradient before each step from the third to `last_bad`.
class NonFinite : public Training {
 protected:
  void train(int64_t last_bad) {
    Session session(request("run", {{"steps", 10}}), host);
    session.open_training_data({});
    session.survey({}, Purpose::kEvaluate);
    session.allocate(session.planner->plan(session.fixed, session.budget));
    Parameters& parameters = session.task->parameters();
    parameters.initialize({1});
    RunWriter writer(folder / "run");
    writer.begin(session.stored_settings(), 0);
    TrainingState state;
    host.progress = [&](const std::string& /*stage*/, double /*share*/, const std::string& /*figures*/) {
      weights.push_back(parameters.weights().cpu().clone());
      if (state.progress.steps >= 2 && state.progress.steps < last_bad)
        parameters.gradients()[5].fill_(std::nan(""));
    };
    Trainer{*session.task,
            session.hardware,
            session.optimizer,
            session.schedule,
            session.runner(),
            session.planner->surveys().front(),
            nullptr,
            &writer,
            host,
            session.best,
            1,
            1}
        .train(state);
  }

  std::vector<Tensor> weights;  // after each step
};

TEST_P(NonFinite, OneBadStepIsSkippedWithItsExamplesNamed) {
  train(3);
  EXPECT_THAT(notices, testing::ContainsRegex("Step 3 is skipped.*train.tsv:[0-9]"));
  EXPECT_TRUE(weights[2].equal(weights[1]));
  EXPECT_FALSE(weights[3].equal(weights[2]));
  EXPECT_TRUE(weights.back().isfinite().all().item<bool>());
  EXPECT_EQ(metrics("run").size(), 10);
}

TEST_P(NonFinite, IfItPersistsTheRunStopsAtTheLastGoodCheckpoint) {
  EXPECT_THAT([&] { train(10); }, testing::ThrowsMessage<Error>(HasSubstr("as it was at step 2")));
  EXPECT_TRUE(weights.back().equal(weights[1]));
  EXPECT_EQ(RunFolder(folder / "run").newest_checkpoint(false, {}).read_state().progress.steps, 2);
}

INSTANTIATE_TEST_SUITE_P(Of, NonFinite, testing::Values(models().front()),
                         [](const auto& test) { return test.param.name; });
INSTANTIATE_TEST_SUITE_P(Of, Training, testing::ValuesIn(models()),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace voxfit
