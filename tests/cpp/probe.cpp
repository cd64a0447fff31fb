// voxfit_probe: pieces of the library on NumPy arrays, for comparisons with peers that live in Python.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <nlohmann/json.hpp>

#include "voxfit/audio/front_end.h"
#include "voxfit/commands/session.h"
#include "voxfit/memory/card.h"
#include "voxfit/nn/parameters.h"
#include "voxfit/ops/cpu/threads.h"
#include "voxfit/ops/sequence_losses.h"
#include "voxfit/plan/dry_runs.h"

namespace py = pybind11;

namespace voxfit {
namespace {

using Array = py::array_t<float, py::array::c_style | py::array::forcecast>;

Array features(const std::string& path, const std::string& keys) {
  Settings settings(Json::parse(keys));
  const FrontEnd front_end(settings);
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
  pass.backward(losses, 1);

  py::dict result;
  result["losses"] = to_array(losses.value);
  result["seconds"] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  result["tensor_bytes"] = take_peak_tensor_bytes(device) - before;
  result["gradients"] = std::vector{to_array(f.gradient->take()), to_array(g.gradient->take()),
                                    to_array(output.weight->gradient), to_array(output.bias->gradient)};
  return result;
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
  module.def("joint_loss", &voxfit::joint_loss);
  module.def("packing_seconds", &voxfit::packing_seconds);
}
