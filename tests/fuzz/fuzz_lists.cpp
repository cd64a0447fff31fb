// Gives any bytes to the readers of lists. They may refuse them, but only with an InputError, and every row
// must be a fault or name a file.
//
// The first byte chooses the reader and its options. Form feeds separate the files of a Kaldi folder.

#include <array>
#include <cstdint>
#include <fstream>

#include "../cpp/support/scratch_folder.h"
#include "voxfit/base/text.h"
#include "voxfit/data/length_table.h"
#include "voxfit/data/manifest.h"
#include "voxfit/data/token_table.h"

namespace voxfit {
namespace {

void put(const Path& path, std::string_view bytes) { std::ofstream(path, std::ios::binary) << bytes; }

void read_rows(const Path& corpus, const CorpusOptions& options) {
  const auto reader = open_manifest(corpus, options);
  while (const auto row = reader->next()) {
    require(row->fault.empty() ? !row->path.empty() && !row->id.empty() : !row->fault_kind.empty(),
            "An unusable row");
    require(is_utf8(row->text + row->speaker + row->id + row->fault), "A row that is not UTF-8");
  }
}

void read(uint8_t choice, std::string_view bytes) {
  static const ScratchFolder folder;
  static const Path kaldi = folder.write("kaldi/wav.scp", "").parent_path();
  static const Path book = folder.write("book/1-2-3.flac", "").parent_path();
  CorpusOptions options;
  options.needs = static_cast<CorpusOptions::Needs>(choice / 8 % 3);
  options.encoding = std::array{"", "", "", "gbk", "utf-16"}.at(choice / 24 % 5);
  const Path list = folder / "list";
  put(list, bytes);
  switch (choice % 8) {
    case 0:
      read_length_table(list, options.encoding);
      return;
    case 1:
      read_token_table(list);
      return;
    case 2:
      put(book / "1-2.trans.txt", bytes);
      return read_rows(book, options);
    case 3:
    case 4:
      for (const char* name : {"wav.scp", "text", "utt2spk", "segments"}) {
        const std::string_view part = bytes.substr(0, bytes.find('\f'));
        bytes.remove_prefix(std::min(part.size() + 1, bytes.size()));
        put(kaldi / name, part);
        if (part.empty()) remove(kaldi / name);
      }
      return read_rows(kaldi / "wav.scp", options);
    default:
      return read_rows(list, options);
  }
}

}  // namespace
}  // namespace voxfit

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    if (size > 0) voxfit::read(data[0], {reinterpret_cast<const char*>(data) + 1, size - 1});
  } catch (const voxfit::InputError& error) {
    voxfit::require(voxfit::is_utf8(error.what()), "A message that is not UTF-8");
  }
  return 0;
}
