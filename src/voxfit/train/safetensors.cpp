#include "voxfit/train/safetensors.h"

#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "voxfit/base/portable.h"
#include "voxfit/base/units.h"

namespace voxfit {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kBufferBytes = kMiB;
constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr int64_t kLargestHeader = 16 * kMiB;

// Calls `body(place in the tensor, offset, bytes)` for each buffer's worth.
template <class Body>
void for_pieces(const Tensor& tensor, Body body) {
  const auto bytes = static_cast<int64_t>(tensor.nbytes());
  for (int64_t offset = 0; offset < bytes; offset += kBufferBytes) {
    body(static_cast<char*>(tensor.data_ptr()) + offset, offset, std::min(kBufferBytes, bytes - offset));
  }
}

}  // namespace

void write_safetensors(const Path& path, const std::vector<NamedTensor>& tensors) {
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  uint64_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {
        {"dtype", "F32"}, {"shape", tensor.sizes().vec()}, {"data_offsets", {end, end + tensor.nbytes()}}};
    end += tensor.nbytes();
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const uint64_t length = text.size();

  AtomicFile file(path);
  file.write({reinterpret_cast<const char*>(&length), kLengthBytes});
  file.write(text);
  std::string buffer;
  for (const NamedTensor& entry : tensors) {
    for_pieces(entry.tensor, [&](const char* piece, int64_t /*offset*/, int64_t bytes) {
      buffer.resize(bytes);
      copy_bytes(buffer.data(), piece, bytes, home_of(entry.tensor));
      file.write(buffer);
    });
  }
  file.commit();
}

void read_safetensors(const Path& path, const std::vector<NamedTensor>& tensors) try {
  const InputFile file(path);
  const auto read = [&](int64_t offset, int64_t bytes) {
    if (offset < 0 || bytes < 0 || offset > file.size() - bytes)
      throw InputError(path.string(), ": is cut short at ", file.size(), " bytes. Restore it from a copy.");
    return file.read(offset, bytes);
  };
  int64_t length = 0;
  std::memcpy(&length, read(0, kLengthBytes).data(), kLengthBytes);
  if (length > kLargestHeader)
    throw InputError(path.string(), ": is not a safetensors file. Restore it from a copy.");
  const auto header = nlohmann::json::parse(read(kLengthBytes, length));

  for (const NamedTensor& entry : tensors) {
    if (!header.contains(entry.name))
      throw InputError(path.string(), ": has no tensor named ", entry.name, ", which this model needs.");
    const nlohmann::json& found = header.at(entry.name);
    if (found.at("dtype") != "F32" || found.at("shape") != entry.tensor.sizes().vec()) {
      throw InputError(path.string(), ": ", entry.name, " is ", found.at("dtype"), " ", found.at("shape"),
                       ", but this model needs \"F32\" ", entry.tensor.sizes(), ".");
    }
    const int64_t first =
        kLengthBytes + length + std::clamp<int64_t>(found.at("data_offsets").at(0), 0, file.size());
    for_pieces(entry.tensor, [&](char* piece, int64_t offset, int64_t bytes) {
      copy_bytes(piece, read(first + offset, bytes).data(), bytes, home_of(entry.tensor));
    });
  }
} catch (const nlohmann::json::exception&) {
  throw InputError(path.string(), ": has a damaged header. Restore it from a copy.");
}

}  // namespace voxfit
