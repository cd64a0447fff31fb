// voxfit_probe: pieces of the library on NumPy arrays, for comparisons with peers that live in Python.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "voxfit/audio/front_end.h"
#include "voxfit/commands/session.h"
#include "voxfit/memory/card.h"
#include "voxfit/models/paraformer/objective.h"
#include "voxfit/nn/parameters.h"
#include "voxfit/ops/cpu/threads.h"
#include "voxfit/ops/sequence_losses.h"
#include "voxfit/plan/dry_runs.h"
#include "voxfit/train/safetensors.h"

namespace py = pybind11;

namespace voxfit {
namespace {

using Array = py::array_t<float, py::array::c_style | py::array::forcecast>;

Array features(const std::string& path, const std::string& keys) {
  Settings settings(Json::parse(keys));
  FrontEnd front_end(settings);
  if (const Path cmvn = settings.text("features.cmvn"); !cmvn.empty())
    front_end.use_cmvn(Cmvn::read(cmvn, front_end.width()));
  settings.reject_unknown();
  const ClipLength length = measure_clip(path);
  Array values({front_end.frames(length, {}), front_end.width()});
  front_end.compute({path, length}, {}, {values.mutable_data(), static_cast<size_t>(values.size())});
  return values;
}

Array to_array(const Tensor& tensor) { return Array(tensor.sizes().vec(), download<float>(tensor).data()); }

// The joint and its loss, forward and backward, on packed frames and states. The time and the peak of tensors
// leave out the inputs.
py::dict joint_loss(const Array& frames, const Array& states, const Array& weight, const Array& bias,
                    const std::vector<int64_t>& lengths, const std::vector<std::vector<int32_t>>& labels,
                    const std::string& activation, const std::string& device_name,
                    const std::string& precision) {
  const Device device = device_name == "cuda" ? Device::kCuda : Device::kCpu;
  if (device == Device::kCuda && !card::why_unusable().empty()) throw Error(card::why_unusable());
  const cpu::ComputeThreads threads(cpu::default_thread_count());
  const Type type = precision == "bf16" ? at::kBFloat16 : at::kFloat;
  Parameters parameters;
  const Affine output = parameters.linear("output", weight.shape(1), weight.shape(0));
  parameters.allocate(device, type, true);
  copy_bytes(output.weight->value.data_ptr(), weight.data(), weight.nbytes(), device);
  copy_bytes(output.bias->value.data_ptr(), bias.data(), bias.nbytes(), device);
  parameters.round_operands();
  const auto input = [&](const Array& values) {
    const Tensor value = upload_bytes(values.data(), {values.shape(0), values.shape(1)}, at::kFloat, device);
    return Var{value, std::make_shared<Gradient>(value, device)};
  };
  const Var f = input(frames);
  const Var g = input(states);
  download<float>(output.bias->value);  // waits for the device

  take_peak_tensor_bytes(device);
  const int64_t before = take_peak_tensor_bytes(device);
  const auto start = std::chrono::steady_clock::now();
  Pass pass(device, type, true, {.tile_bytes = tile_range(device).largest});
  const Alignments alignments(device, Packing(device, lengths, std::vector<Key>(lengths.size())), labels);
  const Var losses =
      transducer_loss(pass, f, g, alignments, output,
                      activation == "relu" ? kernels::Activation::kRelu : kernels::Activation::kTanh);
  pass.backward(losses);

  py::dict result;
  result["losses"] = to_array(losses.value);
  result["seconds"] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  result["tensor_bytes"] = take_peak_tensor_bytes(device) - before;
  result["gradients"] = std::vector{to_array(f.gradient->take()), to_array(g.gradient->take()),
                                    to_array(output.weight->gradient), to_array(output.bias->gradient)};
  return result;
}

// The first step of a run from `weights`, under its budget: the loss, each parameter's gradient, the weights
// after the update, and for each example its inputs, targets and hotwords.
py::dict first_step(const std::string& recipe) {
  Host host;
  host.write_tokenizer = [](const std::string& tokens, const Path& /*text*/, const Path& file) {
    write_file(file, read_file(tokens));
  };
  host.tokenizers.open = [](const Path& /*file*/) {
    return std::make_unique<Vocabulary>(std::vector<std::string>(), Splitting::kWords);
  };
  Session session({.command = "train", .recipe = Json::parse(recipe)}, host);
  session.open_training_data({});
  session.survey({}, Purpose::kEvaluate);
  const Planner& planner = *session.planner;
  const int64_t floor = planner.min_bytes(session.fixed, session.budget.host);
  session.allocate(
      planner.plan(session.fixed, {std::max(floor, session.budget.device), session.budget.host}));
  Parameters& parameters = session.task->parameters();
  read_safetensors(session.options.weights, parameters.stored(parameters.weights()));
  parameters.round_operands();
  const Steps& steps = planner.surveys().front().workload.steps;
  const StepResult step = session.runner().run(planner.surveys().front(), {}).value();

  const auto by_name = [&](const Tensor& flat) {
    py::dict arrays;
    for (const NamedTensor& entry : parameters.stored(flat))
      arrays[entry.name.c_str()] = to_array(entry.tensor.contiguous());
    return arrays;
  };
  py::dict result;
  result["loss"] = step.loss_sum() / step.denominator;
  result["micro_batches"] = step.micro_batches;
  result["gradients"] = by_name(parameters.gradients());
  session.optimizer.update({session.schedule.rate(steps, step.step), session.optimizer.gradient_norm(1), 1, 1,
                            std::ssize(step.step.examples)});
  result["updated"] = by_name(parameters.weights());

  const auto context = std::dynamic_pointer_cast<const ParaformerObjective::Context>(
      session.task->context_for(steps, step.step));
  py::list examples;
  for (const Example& example : step.step.examples) {
    Array inputs({example.size.input, session.task->input_width()});
    py::dict own;
    own["id"] = example.id;
    own["target"] =
        steps.dataset().load(example, {inputs.mutable_data(), static_cast<size_t>(inputs.size())});
    own["inputs"] = inputs;
    if (context && context->hotwords) {
      own["hotwords"] = context->hotwords->list_of(example);
      std::vector<bool> inside(example.size.target);
      for (int64_t position = 0; position < example.size.target; ++position)
        inside[position] = context->hotwords->is_in_a_hotword(example, position);
      own["in_hotword"] = inside;
    }
    examples.append(own);
  }
  result["examples"] = examples;
  return result;
}

// Trains as one of a team. Unless it is zero, the `count`th allocation after the first step fails.
int train_with_a_failure(const std::string& recipe, const py::object& team, int64_t count) {
  Host host{.workers = {team.attr("rank").cast<int>(),
                        2,
                        2,
                        {"", ""},
                        team.attr("host_group").cast<std::string>(),
                        team.attr("device_group").cast<std::string>()}};
  host.notice = [](const std::string& text) { std::cerr << text << '\n'; };
  host.progress = [&](const std::string& stage, double /*share*/, const std::string& /*figures*/) {
    if (stage == "training" && count > 0) fail_allocation(std::exchange(count, 0));
  };
  return run_command({.command = "train", .recipe = Json::parse(recipe)}, host).status;
}

Array paraformer_encoding(const std::string& recipe, const Array& inputs) {
  Settings settings(Json::parse(recipe));
  Parameters parameters;
  const ParaformerNetwork network(settings, parameters, inputs.shape(1));
  parameters.allocate(Device::kCpu, at::kFloat, false);
  read_safetensors(settings.text("weights"), parameters.stored(parameters.weights()));
  Pass pass(Device::kCpu, at::kFloat, false);
  const Var rows{upload_bytes(inputs.data(), {inputs.shape(0), inputs.shape(1)}, at::kFloat, pass.device),
                 nullptr};
  return to_array(network.encoder(pass, {rows, Packing(pass.device, {inputs.shape(0)}, {Key{}})}).rows.value);
}

// The mean time to make and split one of the run's steps.
double packing_seconds(const std::string& recipe, const std::string& overrides) {
  const Host host;
  Session session({.command = "plan", .recipe = Json::parse(recipe), .overrides = Json::parse(overrides)},
                  host);
  session.open_training_data({});
  session.survey({}, Purpose::kEvaluate, true);
  const Survey& survey = session.planner->surveys().front();
  Packer packer(survey.dry_runs, session.planner->plan(session.fixed, session.budget).limits);
  const auto start = std::chrono::steady_clock::now();
  Progress progress;
  while (const std::optional<Step> step = survey.workload.steps.after(progress)) {
    packer.split(step->examples);
    progress = step->after();
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
         static_cast<double>(progress.steps);
}

}  // namespace
}  // namespace voxfit

PYBIND11_MODULE(voxfit_probe, module) {
  module.def("features", &voxfit::features);
  module.def("first_step", &voxfit::first_step);
  module.def("paraformer_encoding", &voxfit::paraformer_encoding);
  module.def("train_with_a_failure", &voxfit::train_with_a_failure);
  module.def("joint_loss", &voxfit::joint_loss);
  module.def("packing_seconds", &voxfit::packing_seconds);
}
