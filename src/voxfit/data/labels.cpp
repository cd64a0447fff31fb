#include "voxfit/data/labels.h"

#include "voxfit/base/digest.h"
#include "voxfit/base/error.h"
#include "voxfit/data/cache_table.h"

namespace voxfit {
namespace {

// Its payload is the known ids.
struct LabelRecord {
  int32_t repeats;
  int32_t unknown;
};

std::unique_ptr<const CacheTable> encode_all(const Index& index, const Path& tokenizer_file,
                                             const Tokenizer& tokenizer, const Path& path) {
  CacheTable::Writer writer(path);
  const int64_t size = tokenizer.size();
  for (int64_t example = 0; example < index.size(); ++example) {
    std::vector<int32_t> ids = tokenizer.encode(index.text(example));
    LabelRecord record{0, static_cast<int32_t>(std::erase(ids, Tokenizer::kUnknown))};
    for (size_t at = 0; at < ids.size(); ++at) {
      if (ids[at] < 0 || ids[at] >= size) {
        throw InputError(index.manifest(), ":", index.line(example), ": ", tokenizer_file.string(),
                         " gave the token id ", ids[at], ", but its ids must be from 0 to ", size - 1,
                         ". Repair the tokenizer, or set tokens to another.");
      }
      if (at > 0 && ids[at] == ids[at - 1]) ++record.repeats;
    }
    writer.add(record, {reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int32_t)});
  }
  return writer.finish({});
}

}  // namespace

struct Labels::State {
  std::unique_ptr<const CacheTable> table;
};

Labels Labels::open(const Index& index, const Path& tokenizer_file, const Tokenizer& tokenizer) {
  const Key name =
      digest(digest({index.fingerprint()}, tokenizer_file.extension().string()), read_file(tokenizer_file));
  const Path path = cache_path(name, ".labels");
  auto table = CacheTable::open(path);
  if (!table) table = encode_all(index, tokenizer_file, tokenizer, path);
  Labels labels;
  labels.state_ = std::make_shared<State>(State{std::move(table)});
  return labels;
}

int64_t Labels::count(int64_t example) const {
  return state_->table->payload_size(example) / int64_t{sizeof(int32_t)};
}
int64_t Labels::repeats(int64_t example) const { return state_->table->record<LabelRecord>(example).repeats; }
int64_t Labels::unknown(int64_t example) const { return state_->table->record<LabelRecord>(example).unknown; }

std::vector<int32_t> Labels::ids(int64_t example) const {
  std::vector<int32_t> ids(count(example));
  state_->table->payload(example).copy(reinterpret_cast<char*>(ids.data()), ids.size() * sizeof(int32_t));
  return ids;
}

}  // namespace voxfit
