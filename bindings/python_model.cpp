#include "python_model.h"

#include <ATen/DLConvertor.h>
#include <pybind11/stl.h>

#include "voxfit/commands/options.h"

namespace voxfit {
namespace {

// For torch.from_dlpack, which renames the capsule when it takes the tensor. Through DLPack, this module
// needs nothing of PyTorch's Python half.
py::object lend(const Tensor& tensor) {
  if (!tensor.defined()) return py::none();
  return py::capsule(at::toDLPack(tensor), "dltensor", [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor") == 0) return;
    auto* untaken = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
    untaken->deleter(untaken);
  });
}

std::optional<OwnModel::Examples> examples_of(const py::object& lists) {
  if (lists.is_none()) return {};
  auto [sizes, counts] = lists.cast<std::pair<std::vector<double>, std::vector<int64_t>>>();
  return OwnModel::Examples{std::move(sizes), std::move(counts)};
}

class PythonModel final : public OwnModel {
 public:
  explicit PythonModel(py::handle lent) : lent_(lent) {
    using Entry = std::tuple<std::string, std::vector<int64_t>, bool>;
    for (const auto& [name, shape, is_buffer] : lent.attr("declared")().cast<std::vector<Entry>>())
      tensors.push_back({name, shape, is_buffer});
    training = examples_of(lent.attr("sizes_and_counts")("data.train"));
    validation = examples_of(lent.attr("sizes_and_counts")("data.valid"));
    batch_norms = lent.attr("batch_norms").cast<int64_t>();
  }

  void place(Hardware hardware, const Parameters& parameters) override {
    in_python([&] {
      py::list buffers;
      for (const Parameter& parameter : parameters.all())
        buffers.append(py::make_tuple(parameter.name, lend(parameter.value), lend(parameter.gradient)));
      lent_.attr("place")(name_of(hardware.device), name_of(hardware.operand_type), buffers);
    });
  }

  void restore_buffers() override {
    in_python([&] { lent_.attr("restore_buffers")(); });
  }

  void keep_buffers() override {
    in_python([&] { lent_.attr("keep_buffers")(); });
  }

  std::optional<double> run(const std::vector<int64_t>& examples, Key key,
                            std::optional<float> weight) override {
    return in_python(
        [&] { return lent_.attr("run")(examples, key.bits, weight).cast<std::optional<double>>(); });
  }

 private:
  py::handle lent_;
};

}  // namespace

std::unique_ptr<OwnModel> own_model_of(py::handle lent) { return std::make_unique<PythonModel>(lent); }

}  // namespace voxfit
