#include "voxfit/models/gpt2/gpt2.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "voxfit/models/gpt2/generation.h"
#include "voxfit/models/gpt2/text_data.h"
#include "voxfit/ops/attention.h"
#include "voxfit/ops/cross_entropy.h"

namespace voxfit {

namespace {

class Perplexity final : public Scorer {
 public:
  void finish(Json& scores) override { scores["perplexity"] = std::exp(scores["loss"].get<double>()); }
};

class Gpt2 final : public Task {
 public:
  Gpt2(Settings& settings, const Host& host)
      : host_(host),
        data_(settings, host),
        network_(settings, parameters_),
        generator_(settings, network_),
        block_(settings.integer("block", std::min<int64_t>(network_.positions(), 1024), 2)),
        classes_(settings.integer("model.vocab_size", 0, 0, 1 << 22)),
        start_(static_cast<int32_t>(settings.integer("decode.start_token", -1, -1))),
        end_(static_cast<int32_t>(settings.integer("decode.end_token", -1, -1))) {
    if (block_ > network_.positions()) {
      throw InputError("block is ", block_, ", but the model has only ", network_.positions(),
                       " positions. Lower block or, for a new model, raise model.positions.");
    }
  }

  void learn_vocabulary(const DataSource& training) override {
    if (!training.lengths.empty())
      throw InputError("data.lengths is for speech. A language model is planned from data.train.");
    data_.learn_vocabulary(training.manifest);
    declare_for_vocabulary();
  }

  void load_vocabulary(const Path& run_folder) override {
    data_.load_vocabulary(run_folder);
    declare_for_vocabulary();
  }

  void save_vocabulary(const Path& run_folder) const override { data_.save_vocabulary(run_folder); }

  std::unique_ptr<Dataset> open(const DataSource& source) override {
    if (source.purpose == Purpose::kPredict)
      return data_.prompts(source.given, start_, network_.positions() - 1);
    return data_.blocks(source.manifest, block_, classes_);
  }

  Parameters& parameters() override { return parameters_; }
  int64_t input_width() const override { return 0; }
  double loss_denominator(const Example& example) const override {
    return static_cast<double>(example.size.target - 1);
  }

  Var losses(Pass& pass, const MicroBatch& batch) const override {
    const Packing packing = batch.packing_for(pass, &ExampleSize::target);
    const std::vector<int32_t> tokens = batch.joined_targets();
    std::vector<int32_t> labels(tokens.size());
    std::copy(tokens.begin() + 1, tokens.end(), labels.begin());
    for (int64_t sequence = 1; sequence <= packing.sequences(); ++sequence)
      labels[packing.offset(sequence) - 1] = kNoLabel;
    const auto attend = [&pass, packing, heads = network_.heads()](int64_t /*layer*/, const Var& projected,
                                                                   Dropout dropout) {
      return attention(pass, projected, packing, {.heads = heads, .dropout = dropout, .causal = true});
    };
    const Var states = network_(pass, tokens, packing.positions(), packing, attend, pass.operand_type);
    return cross_entropy(pass, states, packing, network_.output(), labels);
  }

  Outcome predict(Pass& pass, const MicroBatch& batch, bool with_losses) const override {
    if (with_losses) return {download<float>(losses(pass, batch).value), {}};
    Outcome outcome;
    for (const std::vector<int32_t>& ids : generator_(pass, batch, data_.tokenizer().size(), end_)) {
      if (!DryRun::active()) outcome.outputs.push_back({data_.tokenizer().decode(ids)});
    }
    return outcome;
  }

  std::unique_ptr<Scorer> make_scorer(const Dataset& /*dataset*/) const override {
    return std::make_unique<Perplexity>();
  }
  std::vector<std::string> figures() const override { return {"loss", "perplexity"}; }
  std::string use() const override { return "generate"; }
  void export_to(const Path& folder) const override {
    copy_file(data_.tokenizer_file(), folder / "tokenizer.json");
  }

 private:
  // As run_clm.py does, the embedding grows to hold the tokenizer's.
  void declare_for_vocabulary() {
    classes_ = std::max({classes_, data_.tokenizer().size(), int64_t{2}});
    network_.declare_for(parameters_, classes_);
    if (std::max(start_, end_) < classes_) return;
    host_.notice(concat("The start or end token, ", std::max(start_, end_), ", is not among the model's ",
                        classes_, "; generate does without it."));
    if (start_ >= classes_) start_ = -1;
  }

  const Host& host_;
  TextData data_;
  Parameters parameters_;
  Gpt2Network network_;
  Generator generator_;
  int64_t block_, classes_;
  int32_t start_, end_;
};

}  // namespace

std::unique_ptr<Task> make_gpt2(Settings& settings, const Host& host) {
  return std::make_unique<Gpt2>(settings, host);
}

}  // namespace voxfit
