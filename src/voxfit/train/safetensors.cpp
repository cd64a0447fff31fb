#include "voxfit/train/safetensors.h"

#include <ATen/ops/from_blob.h>

#include <bit>
#include <cstring>
#include <deque>
#include <nlohmann/json.hpp>

#include "voxfit/base/error.h"
#include "voxfit/base/portable.h"
#include "voxfit/base/units.h"

namespace voxfit {

namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kBufferBytes = kMiB / 2;
constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr int64_t kLargestHeader = 16 * kMiB;

// Calls `body` with runs of the tensor's rows that fill about a buffer.
template <class Body>
void for_pieces(const Tensor& tensor, Body body) {
  const int64_t rows = tensor.size(0);
  const int64_t each = std::max<int64_t>(1, kBufferBytes * rows / (4 * tensor.numel()));
  for (int64_t first = 0; first < rows; first += each)
    body(tensor.narrow(0, first, std::min(each, rows - first)));
}

class Reader {
 public:
  explicit Reader(const Path& path) : file_(path) {
    int64_t length = 0;
    std::memcpy(&length, read(0, kLengthBytes).data(), kLengthBytes);
    if (length > kLargestHeader)
      throw InputError(path.string(), ": is not a safetensors file. Restore it from a copy.");
    data_start_ = kLengthBytes + length;
  }

  int64_t data_start() const { return data_start_; }
  int64_t size() const { return file_.size(); }

  std::string read(int64_t offset, int64_t bytes) const {
    if (offset < 0 || bytes < 0 || offset > file_.size() - bytes)
      throw InputError(file_.path().string(), ": is cut short at ", file_.size(),
                       " bytes. Restore it from a copy.");
    return file_.read(offset, bytes);
  }

  std::vector<std::string> fill(const std::vector<NamedTensor>& tensors, bool lenient) const try {
    const auto header = nlohmann::json::parse(read(kLengthBytes, data_start_ - kLengthBytes));
    std::vector<std::string> remarks;
    for (const auto& [name, tensor, fit] : tensors) {
      const nlohmann::json* found = entry_of(header, name);
      const auto shape = found ? found->at("shape").get<std::vector<int64_t>>() : std::vector<int64_t>();
      const bool grown = lenient && fit == Fit::kMoreRows && std::ssize(shape) == tensor.dim() &&
                         shape[0] > 0 && shape[0] < tensor.size(0) &&
                         Shape(shape).slice(1) == tensor.sizes().slice(1);
      if (grown)
        remarks.push_back(concat(name, " keeps its ", shape[0], " trained rows, and has ",
                                 tensor.size(0) - shape[0], " new."));
      if (lenient && fit == Fit::kUnrelated) {
        remarks.push_back(concat(name, " starts anew, as the classes are others."));
      } else if (grown || shape == tensor.sizes()) {
        copy(*found, name, tensor.narrow(0, 0, shape[0]));
      } else if (lenient && fit == Fit::kOptional) {
        remarks.push_back(
            concat(name, " starts anew, as the weights have none of the shape ", tensor.sizes(), "."));
      } else if (found == nullptr) {
        throw InputError(file_.path().string(), ": has no tensor named ", name, ", which this model needs.");
      } else {
        throw InputError(file_.path().string(), ": ", name, " has the shape ", Shape(shape),
                         ", but this model needs ", tensor.sizes(), ".");
      }
    }
    return remarks;
  } catch (const nlohmann::json::exception&) {
    throw InputError(file_.path().string(), ": has a damaged header. Restore it from a copy.");
  }

 private:
  static const nlohmann::json* entry_of(const nlohmann::json& header, const std::string& name) {
    for (const char* wrapper : {"", "module.", "_orig_mod."}) {
      for (const char* model : {"", "transformer."}) {
        if (const auto found = header.find(wrapper + (model + name)); found != header.end()) return &*found;
      }
    }
    return nullptr;
  }

  void copy(const nlohmann::json& entry, const std::string& name, const Tensor& tensor) const {
    static const std::map<std::string, Type> types{
        {"F32", at::kFloat}, {"F16", at::kHalf}, {"BF16", at::kBFloat16}, {"F64", at::kDouble}};
    const auto type = types.find(entry.at("dtype"));
    if (type == types.end())
      throw InputError(file_.path().string(), ": ", name, " is of type ", entry.at("dtype"),
                       ", but must be F32, F16, BF16 or F64.");
    int64_t offset = data_start_ + std::clamp<int64_t>(entry.at("data_offsets").at(0), 0, file_.size());
    for_pieces(tensor, [&](const Tensor& piece) {
      std::string bytes = read(offset, piece.numel() * static_cast<int64_t>(c10::elementSize(type->second)));
      offset += std::ssize(bytes);
      if (type->second == piece.scalar_type() && piece.is_contiguous()) {
        copy_bytes(piece.data_ptr(), bytes.data(), std::ssize(bytes), home_of(piece));
      } else {
        piece.copy_(at::from_blob(bytes.data(), piece.sizes(), type->second));
      }
    });
  }

  InputFile file_;
  int64_t data_start_ = 0;
};

}  // namespace

void write_safetensors(const Path& path, const std::vector<TensorGroup>& groups) {
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  uint64_t end = 0;
  for (const TensorGroup& group : groups) {
    for (const NamedTensor& entry : group.tensors) {
      header[entry.name] = {{"dtype", "F32"},
                            {"shape", entry.tensor.sizes().vec()},
                            {"data_offsets", {end, end + entry.tensor.nbytes()}}};
      end += entry.tensor.nbytes();
    }
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const uint64_t length = text.size();

  AtomicFile file(path);
  file.write({reinterpret_cast<const char*>(&length), kLengthBytes});
  file.write(text);
  std::string buffer;
  for (const TensorGroup& group : groups) {
    group.fill();
    for (const NamedTensor& entry : group.tensors) {
      for_pieces(entry.tensor, [&](const Tensor& piece) {
        buffer.resize(piece.nbytes());
        if (piece.is_contiguous()) {
          copy_bytes(buffer.data(), piece.data_ptr(), std::ssize(buffer), home_of(piece));
        } else {
          at::from_blob(buffer.data(), piece.sizes()).copy_(piece);
        }
        file.write(buffer);
      });
    }
  }
  file.commit();
}

void write_weights(const Path& path, const Parameters& parameters) {
  write_safetensors(path, {TensorGroup{parameters.stored(parameters.weights())}});
}

void read_safetensors(const Path& path, const std::vector<NamedTensor>& tensors) {
  Reader(path).fill(tensors, false);
}

std::vector<std::string> read_first_weights(const Path& path, const std::vector<NamedTensor>& tensors) {
  return Reader(path).fill(tensors, true);
}

void average_safetensors(const std::vector<Path>& inputs, const Path& path) {
  const std::deque<Reader> readers(inputs.begin(), inputs.end());
  const Reader& first = readers.front();
  AtomicFile file(path);
  file.write(first.read(0, first.data_start()));
  for (int64_t offset = first.data_start(); offset < first.size(); offset += kBufferBytes) {
    const int64_t bytes = std::min(kBufferBytes, first.size() - offset);
    std::vector<float> values(bytes / sizeof(float));
    std::vector<double> sums(values.size());
    for (const Reader& reader : readers) {
      std::memcpy(values.data(), reader.read(offset, bytes).data(), bytes);
      for (size_t at = 0; at < sums.size(); ++at) sums[at] += values[at];
    }
    for (size_t at = 0; at < sums.size(); ++at)
      values[at] = static_cast<float>(sums[at] / static_cast<double>(readers.size()));
    file.write({reinterpret_cast<const char*>(values.data()), static_cast<size_t>(bytes)});
  }
  file.commit();
}

}  // namespace voxfit
