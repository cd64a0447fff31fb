#include "voxfit/data/token_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "voxfit/base/digest.h"
#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/json_input.h"
#include "voxfit/data/line_reader.h"

namespace voxfit {

namespace {

constexpr int64_t kTokensInAnEntry = 1 << 16;
constexpr size_t kMostFaults = 1000;

// One line's content: a text or ready ids.
struct Document {
  std::string text;
  std::vector<int64_t> ids;
};

std::vector<int64_t> ids_without_padding(const nlohmann::json& object) {
  const nlohmann::json& ids = object["input_ids"];
  const auto beside = [&](const char* key) {
    const nlohmann::json* list = object.contains(key) ? &object[key] : nullptr;
    if (list != nullptr && (!list->is_array() || list->size() != ids.size()))
      throw InputError(key, " must be a list as long as input_ids.");
    return list;
  };
  const nlohmann::json* mask = beside("attention_mask");
  const nlohmann::json* labels = beside("labels");
  std::vector<int64_t> kept;
  for (size_t at = 0; at < ids.size(); ++at) {
    if (mask != nullptr && ((*mask)[at] == 0 || (*mask)[at] == false)) continue;
    if (labels != nullptr && (*labels)[at] != ids[at])
      throw InputError("labels differs from input_ids at place ", at,
                       ", but every token is trained on. Remove labels to accept that.");
    kept.push_back(ids[at]);
  }
  return kept;
}

Document document_of(const std::string& line) {
  nlohmann::json object = parse_json(line, [](const std::string& key) {
    return lower_case(key) == "text" || key == "input_ids" || key == "attention_mask" || key == "labels";
  });
  if (object.is_object() && !object.contains("input_ids")) {
    object.erase("attention_mask");
    object.erase("labels");
  }
  if (!object.is_object() || object.empty())
    throw InputError(
        R"(each line must be one object with "text" or "input_ids", such as {"text": "Once upon a time"}.)");
  if (!object.contains("input_ids")) {
    if (object.size() > 1 || !object.front().is_string())
      throw InputError("\"text\" must be there once, and be a string.");
    return {object.front().get<std::string>(), {}};
  }
  const nlohmann::json& ids = object["input_ids"];
  if (ids.is_array() && !ids.empty() && ids.front().is_array()) {
    throw InputError("input_ids has the shape [", ids.size(), ", ", ids.front().size(),
                     "], a dimension too many: it must be one flat list. Tokenize without return_tensors, or "
                     "take its row [0].");
  }
  if (!ids.is_array() || !std::ranges::all_of(ids, &nlohmann::json::is_number_integer))
    throw InputError("input_ids must be a list of whole numbers.");
  return {"", ids_without_padding(object)};
}

// Calls `use(line number, document)`, or `fail(line number, cause)`.
template <class Use, class Fail>
void for_each_document(const Path& corpus, const std::string& encoding, Use use, Fail fail) {
  const std::string name = lower_case(corpus.filename().string());
  const Path extension = Path(name.ends_with(".gz") ? Path(name).stem() : Path(name)).extension();
  if (extension == ".csv" || extension == ".tsv" || extension == ".parquet" || extension == ".arrow" ||
      extension == ".npy" || extension == ".bin")
    throw InputError(corpus.string(),
                     ": a language model reads plain text, or JSON Lines with \"text\" or \"input_ids\". "
                     "Convert the file.");
  const bool is_json = extension == ".jsonl" || extension == ".json";
  LineReader lines(corpus, encoding, kLongestJsonLine);
  int64_t last = 0;
  while (const std::optional<Line> line = is_json ? lines.next_filled() : lines.next()) {
    if (!is_json) {
      while (++last < line->number) use(last, Document{"\n", {}});
      use(last, Document{line->text + '\n', {}});
      continue;
    }
    std::optional<Document> document;
    try {
      document = document_of(line->text);
    } catch (const InputError& error) {
      fail(line->number, error.what());
    }
    if (document) use(line->number, std::move(*document));
  }
}

Key stamp_of(const Path& path) {
  const InputFile file(path);
  struct stat status{};
  fstat(file.descriptor(), &status);
  return Key{}.at(status.st_size).at(status.st_ino).at(status.st_ctim.tv_sec).at(status.st_ctim.tv_nsec);
}

class Builder {
 public:
  Builder(const TokenFile::Source& source, const Path& path, const std::function<void(int64_t)>& progress)
      : source_(source), writer_(path), progress_(progress) {}

  void add(Document document) {
    // Enough to keep the tokenizer's threads busy.
    constexpr size_t kBatchBytes = 256 * kKiB;
    constexpr size_t kBatchTexts = 2048;
    if (!document.ids.empty()) {
      encode_waiting();
      append({document.ids.begin(), document.ids.end()});
    } else if (!document.text.empty()) {
      waiting_bytes_ += document.text.size();
      waiting_.push_back(std::move(document.text));
      if (waiting_bytes_ >= kBatchBytes || waiting_.size() >= kBatchTexts) encode_waiting();
    }
  }

  std::unique_ptr<const CacheTable> finish(uint64_t stamp) {
    encode_waiting();
    write_entry(std::ssize(tokens_));
    return writer_.finish({stamp, content_.bits});
  }

 private:
  void encode_waiting() {
    if (waiting_.empty()) return;
    const std::vector<int32_t> ids = source_.tokenizer.encode_documents(waiting_);
    if (!ids.empty() && std::ranges::max(ids) >= source_.classes) {
      throw InputError(source_.tokenizer_file.string(), ": gave the id ", std::ranges::max(ids),
                       ", but the model has ", source_.classes, " tokens. Raise model.vocab_size.");
    }
    append(ids);
    waiting_.clear();
    waiting_bytes_ = 0;
  }

  void append(const std::vector<int32_t>& ids) {
    tokens_.insert(tokens_.end(), ids.begin(), ids.end());
    while (std::ssize(tokens_) >= kTokensInAnEntry) write_entry(kTokensInAnEntry);
  }

  void write_entry(int64_t count) {
    const std::string_view bytes(reinterpret_cast<const char*>(tokens_.data()), count * sizeof(int32_t));
    writer_.add('\0', bytes);
    content_ = digest(content_, bytes);
    tokens_.erase(tokens_.begin(), tokens_.begin() + count);
    progress_(written_ += count);
  }

  const TokenFile::Source& source_;
  CacheTable::Writer writer_;
  const std::function<void(int64_t)>& progress_;
  std::vector<std::string> waiting_;
  size_t waiting_bytes_ = 0;
  std::vector<int32_t> tokens_;
  int64_t written_ = 0;
  Key content_;
};

}  // namespace

void for_each_text_in(const Path& corpus, const std::string& encoding,
                      const std::function<void(const std::string&)>& use) {
  for_each_document(
      corpus, encoding, [&](int64_t /*line*/, const Document& document) { use(document.text); },
      [](int64_t /*line*/, const std::string& /*cause*/) {});
}

Key text_stamp(const Path& corpus, const std::string& encoding) { return stamp_of(corpus).named(encoding); }

TokenFile::TokenFile(const Source& source, const std::function<void(int64_t)>& progress) {
  const Key stamp = text_stamp(source.corpus, source.encoding).at(source.classes);
  const Path path = cache_path(digest(digest({}, weakly_canonical(absolute(source.corpus)).string()),
                                      read_file(source.tokenizer_file)),
                               ".ids");
  table_ = CacheTable::open(path);
  if (!table_ || table_->summary().source != stamp.bits) {
    const auto fail = [&](int64_t line, const std::string& cause) {
      // Later lines would be left out unlisted, so the last that is listed cannot be skipped.
      if (faults_.size() < kMostFaults)
        faults_.push_back({source.corpus, line, cause, "unusable line", faults_.size() + 1 < kMostFaults});
    };
    Builder builder(source, path, progress);
    for_each_document(
        source.corpus, source.encoding,
        [&](int64_t line, Document document) {
          const auto stray =
              std::ranges::find_if(document.ids, [&](int64_t id) { return id < 0 || id >= source.classes; });
          if (stray == document.ids.end()) return builder.add(std::move(document));
          fail(line, concat("input_ids holds ", *stray, ", but the model's ids run from 0 to ",
                            source.classes - 1, ". Tokenize with the model's own tokenizer."));
        },
        fail);
    // Faults are not stored, so a corpus that has any is read again.
    table_ = builder.finish(faults_.empty() ? stamp.bits : 0);
  }
  const int64_t last = table_->size() - 1;
  size_ = last * kTokensInAnEntry + table_->payload_size(last) / int64_t{sizeof(int32_t)};
}

void TokenFile::append_to(std::vector<int32_t>& tokens, int64_t first, int64_t count) const {
  require(first >= 0 && first + count <= size_, "Asked for tokens up to ", first + count, " of ", size_);
  const std::string bytes =
      table_->payload_bytes(first * int64_t{sizeof(int32_t)}, count * int64_t{sizeof(int32_t)});
  tokens.resize(tokens.size() + count);
  std::memcpy(tokens.data() + tokens.size() - count, bytes.data(), bytes.size());
}

}  // namespace voxfit
