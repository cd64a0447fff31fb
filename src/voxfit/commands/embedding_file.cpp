#include "voxfit/commands/embedding_file.h"

#include "voxfit/base/error.h"
#include "voxfit/base/portable.h"
#include "voxfit/base/text.h"

namespace voxfit {

namespace {

bool is_archive(const Path& path) { return path.extension() == ".ark"; }

Path list_beside(const Path& path) {
  if (!is_archive(path) && path.extension() != ".npy")
    throw InputError("out is ", path, ", but must end in .npy for NumPy or .ark for Kaldi.");
  Path list = Path(path).replace_extension(is_archive(path) ? ".scp" : ".ids");
  if (exists(list) && !exists(path))
    throw InputError("out is ", path, ", whose list of ids would overwrite ", list, ". Choose another name.");
  if (path.has_parent_path()) create_directories(path.parent_path());
  return list;
}

template <class Value>
std::string bytes_of(Value value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string numpy_header(int64_t rows, size_t width) {
  const std::string magic("\x93NUMPY\x01\x00", 8);
  std::string fields = concat("{'descr': '<f4', 'fortran_order': False, 'shape': (", rows, ", ", width, ")}");
  const int64_t before = std::ssize(magic) + 2;
  fields.resize(round_up(before + std::ssize(fields) + 1, 64) - before - 1, ' ');
  return magic + bytes_of(static_cast<uint16_t>(fields.size() + 1)) + fields + '\n';
}

}  // namespace

EmbeddingFile::EmbeddingFile(const Path& path, int64_t count)
    : path_(absolute(path)), list_path_(list_beside(path)), count_(count), values_(path), list_(list_path_) {}

void EmbeddingFile::write(std::string_view bytes) {
  values_.write(bytes);
  written_ += std::ssize(bytes);
}

void EmbeddingFile::add(const std::string& id, std::span<const float> embedding) {
  if (id.find_first_of(is_archive(path_) ? " \t\r\n" : "\r\n") != std::string::npos) {
    throw InputError("The id ", excerpt(id), " holds white space, which ", list_path_.filename(),
                     " cannot. Use a list with ids, or out=NAME.npy.");
  }
  if (is_archive(path_)) {
    write(id + ' ');
    list_.write(concat(id, " ", path_.string(), ":", written_, "\n"));
    write(std::string("\0BFM \4", 6) + bytes_of(int32_t{1}) + '\4' +
          bytes_of(static_cast<int32_t>(embedding.size())));
  } else {
    if (written_ == 0) write(numpy_header(count_, embedding.size()));
    list_.write(id + '\n');
  }
  write({reinterpret_cast<const char*>(embedding.data()), embedding.size_bytes()});
}

void EmbeddingFile::commit() {
  values_.commit();
  list_.commit();
}

}  // namespace voxfit
