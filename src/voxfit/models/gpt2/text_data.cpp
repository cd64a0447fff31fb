#include "voxfit/models/gpt2/text_data.h"

#include "voxfit/base/digest.h"
#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/order.h"
#include "voxfit/task/task.h"

namespace voxfit {

namespace {

// An example is its target alone.
class TextDataset : public Dataset {
 public:
  double seconds(int64_t /*example*/) const override { return 0; }
  double work(int64_t example) const override { return static_cast<double>(largest_size(example).target); }
  WorkUnit work_unit() const override { return WorkUnit::kTokens; }
  ExampleSize size_of(int64_t example, std::optional<Key> /*key*/) const override {
    return largest_size(example);
  }
  std::string source_of(int64_t example) const override { return where(example); }
};

class Blocks final : public TextDataset {
 public:
  Blocks(std::string name, TokenFile tokens, int64_t block)
      : name_(std::move(name)), tokens_(std::move(tokens)), block_(block) {}

  std::string name() const override { return name_; }
  int64_t size() const override { return tokens_.size() / block_; }
  uint64_t fingerprint() const override { return tokens_.fingerprint(); }
  int64_t block() const override { return block_; }
  int64_t text_length() const override { return tokens_.size(); }
  ExampleSize largest_size(int64_t /*example*/) const override { return {0, block_}; }
  std::string where(int64_t example) const override { return concat(name_, ", block ", example + 1); }
  std::string reference(int64_t /*example*/) const override { return ""; }

  std::vector<Fault> faults() const override {
    if (size() > 0 || !tokens_.faults().empty()) return tokens_.faults();
    return {{name_, 0,
             concat(name_, ": has ", tokens_.size(), " tokens, fewer than one block of ", block_,
                    ". Add text, or lower block.")}};
  }

  std::vector<int32_t> load(const Example& example, std::span<float> /*input*/) const override {
    const std::optional<Recut>& recut = example.recut;
    std::vector<int32_t> ids;
    if (!recut) tokens_.append_to(ids, example.id * block_, block_);
    while (std::ssize(ids) < block_) {
      const int64_t at = recut->first_token + std::ssize(ids);
      const int64_t old =
          example_at(at / recut->old_block, tokens_.size() / recut->old_block, recut->order, recut->epoch);
      tokens_.append_to(ids, old * recut->old_block + at % recut->old_block,
                        std::min(block_ - std::ssize(ids), recut->old_block - at % recut->old_block));
    }
    return ids;
  }

 private:
  std::string name_;
  TokenFile tokens_;
  int64_t block_;
};

class Prompts final : public TextDataset {
 public:
  std::string name() const override { return "the prompts"; }
  int64_t size() const override { return std::ssize(texts); }
  uint64_t fingerprint() const override { return 0; }
  std::vector<Fault> faults() const override { return {}; }
  ExampleSize largest_size(int64_t example) const override { return {0, std::ssize(ids[example])}; }
  std::string where(int64_t example) const override { return concat("prompt ", example + 1); }
  std::string reference(int64_t example) const override { return texts[example]; }
  std::vector<int32_t> load(const Example& example, std::span<float> /*input*/) const override {
    return ids[example.id];
  }

  std::vector<std::string> texts;
  std::vector<std::vector<int32_t>> ids;
};

}  // namespace

TextData::TextData(Settings& settings, const Host& host)
    : host_(host),
      tokens_(settings.text("tokens", "char")),
      encoding_(settings.text("data.encoding")),
      prompt_(settings.text("prompt")) {}

void TextData::open_tokenizer(Path file) {
  file_ = std::move(file);
  tokenizer_ = voxfit::open_tokenizer(file_, host_.tokenizers);
}

void TextData::learn_vocabulary(const Path& corpus) {
  if (!host_.write_tokenizer)
    throw InputError("A language model needs Hugging Face tokenizers, which this program lacks.");
  const bool learned = is_learned(tokens_);
  if (learned && corpus.empty())
    throw InputError("These weights need the tokenizer that they were trained with. Set tokens to its file.");
  if (learned && tokens_.starts_with("bpe:")) bpe_pieces(tokens_);
  const Path table_path =
      cache_path(learned ? text_stamp(corpus, encoding_).named(tokens_) : Key{}, ".tokenizer");
  std::unique_ptr<const CacheTable> table = learned ? CacheTable::open(table_path) : nullptr;
  if (table) return open_tokenizer(cached_file(table->payload(0), ".json"));

  // Neither is committed: they are scratch files that remove themselves.
  AtomicFile text(cache_folder() / "text");
  const AtomicFile written(cache_folder() / "tokenizer");
  if (learned) {
    std::string waiting;
    for_each_text_in(corpus, encoding_, [&](const std::string& more) {
      waiting += more;
      if (std::ssize(waiting) < 64 * kKiB) return;
      text.write(waiting);
      waiting.clear();
    });
    text.write(waiting);
  }
  host_.write_tokenizer(tokens_, text.temporary(), written.temporary());
  const std::string content = read_file(written.temporary());
  if (learned) {
    CacheTable::Writer writer(table_path);
    writer.add('\0', content);
    writer.finish({});
  }
  open_tokenizer(cached_file(content, ".json"));
}

void TextData::load_vocabulary(const Path& run_folder) {
  open_tokenizer(stored_file(run_folder, kTokensStem));
}

void TextData::save_vocabulary(const Path& run_folder) const {
  store_file(run_folder, kTokensStem, ".json", read_file(file_));
}

std::unique_ptr<Dataset> TextData::blocks(const Path& corpus, int64_t block, int64_t classes) const {
  const std::string stage = "tokenizing " + corpus.filename().string();
  TokenFile tokens({corpus, encoding_, file_, *tokenizer_, classes},
                   [&](int64_t count) { host_.progress(stage, -1, concat(count, " tokens")); });
  host_.progress(stage, 1, "");
  return std::make_unique<Blocks>(corpus, std::move(tokens), block);
}

std::unique_ptr<Dataset> TextData::prompts(const std::vector<Path>& given, int32_t start,
                                           int64_t longest) const {
  auto prompts = std::make_unique<Prompts>();
  prompts->texts.assign(given.begin(), given.end());
  if (given.empty() || !prompt_.empty()) prompts->texts.push_back(prompt_);
  for (const std::string& text : prompts->texts) {
    if (!is_utf8(text)) throw InputError("A prompt is not valid UTF-8.");
    std::vector<int32_t>& ids = prompts->ids.emplace_back(tokenizer_->encode(text));
    if (ids.empty() && start < 0)
      throw InputError("This model has no start token, so it needs a prompt. Add prompt=TEXT.");
    if (ids.empty()) ids.push_back(start);
    if (std::ssize(ids) > longest) {
      throw InputError("The prompt ", excerpt(text), " has ", ids.size(),
                       " tokens, but the model's positions leave room for ", longest, ". Shorten it.");
    }
  }
  return prompts;
}

}  // namespace voxfit
