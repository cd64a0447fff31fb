// voxfit._native: run_command(), with a Python object as its host.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "python_model.h"
#include "voxfit/commands/commands.h"
#include "voxfit/doctor/facts.h"
#include "voxfit/doctor/findings.h"

namespace voxfit {
namespace {

// A path in a message need not be UTF-8.
py::str readable(const std::string& text) {
  return py::reinterpret_steal<py::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

std::string dumped(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

class PythonTokenizer final : public Tokenizer {
 public:
  explicit PythonTokenizer(py::object tokenizer)
      : tokenizer_(std::move(tokenizer)), size_(tokenizer_.attr("size").cast<int64_t>()) {}
  ~PythonTokenizer() override {
    const PyGILState_STATE state = PyGILState_Ensure();
    tokenizer_ = {};
    PyGILState_Release(state);
  }

  int64_t size() const override { return size_; }

  std::vector<int32_t> encode(std::string_view text) const override {
    return in_python([&] { return tokenizer_.attr("encode")(text).cast<std::vector<int32_t>>(); });
  }

  std::string decode(std::span<const int32_t> ids) const override {
    return in_python(
        [&] { return tokenizer_.attr("decode")(std::vector(ids.begin(), ids.end())).cast<std::string>(); });
  }

  std::vector<int32_t> encode_documents(const std::vector<std::string>& texts) const override {
    return in_python([&] {
      const auto packed = tokenizer_.attr("encode_documents")(texts).cast<std::string>();
      std::vector<int32_t> ids(packed.size() / sizeof(int32_t));
      packed.copy(reinterpret_cast<char*>(ids.data()), packed.size());
      return ids;
    });
  }

 private:
  py::object tokenizer_;
  int64_t size_;
};

Host host_for(py::handle python) {
  Host host;
  if (const py::object team = python.attr("team"); !team.is_none()) {
    host.workers = {team.attr("rank").cast<int>(),
                    team.attr("size").cast<int>(),
                    team.attr("local_size").cast<int>(),
                    team.attr("hosts").cast<std::vector<std::string>>(),
                    team.attr("host_group").cast<std::string>(),
                    team.attr("device_group").cast<std::string>()};
  }
  host.tokenizers.learn_bpe = [python](const Path& text, int64_t pieces, const Path& model) {
    in_python([&] { python.attr("learn_bpe")(text, pieces, model); });
  };
  host.tokenizers.open = [python](const Path& file) {
    return in_python([&] { return std::make_unique<PythonTokenizer>(python.attr("open_tokenizer")(file)); });
  };
  host.write_tokenizer = [python](const std::string& tokens, const Path& text, const Path& file) {
    in_python([&] { python.attr("write_tokenizer")(tokens, text, file); });
  };
  host.notice = [python](const std::string& text) {
    in_python([&] { python.attr("notice")(readable(text)); });
  };
  host.progress = [python](const std::string& stage, double share, const std::string& figures) {
    in_python([&] { python.attr("progress")(readable(stage), share, figures); });
  };
  if (!python.attr("on_step").is_none()) {
    host.on_step = [python](const Json& line) {
      return in_python([&] { return python.attr("on_step")(dumped(line)).cast<bool>(); });
    };
  }
  return host;
}

std::string findings(const std::string& workers) {
  Json all = Json::array();
  for (const Finding& found : findings_from(Json::parse(workers)))
    all.push_back(
        {{"fatal", found.is_fatal}, {"rank", found.rank}, {"cause", found.cause}, {"fix", found.fix}});
  return dumped(all);
}

py::tuple run(const std::string& command, const std::string& recipe, const std::optional<Path>& run_folder,
              const std::string& overrides, const std::vector<Path>& given, py::handle host) {
  const Request request{command, Json::parse(recipe), run_folder.value_or(""), Json::parse(overrides), given};
  const py::object model = host.attr("model");
  const std::unique_ptr<OwnModel> own_model = model.is_none() ? nullptr : own_model_of(model);
  Host lent = host_for(host);
  lent.own_model = own_model.get();
  Reply reply;
  {
    const py::gil_scoped_release unlock;
    reply = run_command(request, lent);
  }
  return py::make_tuple(reply.status, dumped(reply.result), readable(reply.text));
}

}  // namespace
}  // namespace voxfit

PYBIND11_MODULE(_native, module) {
  module.def("run", &voxfit::run);
  module.def("return_free_pages", [] { voxfit::host_arena().return_free_pages(); });
  module.def("findings", &voxfit::findings);
  module.def("machine_facts",
             [](const voxfit::Path& out) { return voxfit::dumped(voxfit::machine_facts(out)); });
  module.def("cache_folder", [] {
    try {
      return voxfit::cache_folder();
    } catch (const voxfit::Error& error) {
      throw py::value_error(error.what());
    }
  });
}
