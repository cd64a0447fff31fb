#include "voxfit/models/gpt2/generation.h"

#include <algorithm>

#include "voxfit/ops/attention.h"
#include "voxfit/ops/buffers.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/rearrange.h"

namespace voxfit {

namespace {

// Every layer's [k | v], for each position of each sequence.
class Cache {
 public:
  Cache(Pass& pass, const Gpt2Network& network, int64_t sequences, int64_t capacity)
      : pass_(pass), network_(network), capacity_(capacity) {
    for (int64_t layer = 0; layer < network.layers(); ++layer)
      layers_.push_back(pass.empty({sequences, capacity, 2 * network.width()}, pass.operand_type));
  }

  // Takes tokens through the network: whole prompts, or then one more of each sequence. Returns the states at
  // the last of each.
  Var advance(const std::vector<int32_t>& tokens, const std::vector<int32_t>& positions,
              const Packing& packing, bool are_prompts) {
    std::vector<int32_t> slots;
    std::vector<int32_t> last_rows;
    std::vector<int32_t> lengths;
    for (int64_t sequence = 0; sequence < packing.sequences(); ++sequence) {
      for (int64_t row = packing.offset(sequence); row < packing.offset(sequence + 1); ++row)
        slots.push_back(static_cast<int32_t>(sequence * capacity_ + positions[row]));
      last_rows.push_back(static_cast<int32_t>(slots.size() - 1));
      lengths.push_back(positions[last_rows.back()] + 1);
    }
    const Tensor device_slots = upload(slots, pass_.device);
    const Tensor device_lengths = upload(lengths, pass_.device);
    const auto attend = [&](int64_t layer, const Var& projected, Dropout /*dropout*/) {
      transfer(pass_.device, Matrix(projected.value).column_range(network_.width(), 2 * network_.width()),
               layers_[layer], {.to_rows = device_slots});
      if (are_prompts)
        return attention(pass_, projected, packing, {.heads = network_.heads(), .causal = true});
      return Var{attend_to_cache(pass_, projected.value, layers_[layer], device_lengths, network_.heads()),
                 nullptr};
    };
    return pick_rows(pass_, network_(pass_, tokens, positions, packing, attend, at::kFloat), last_rows);
  }

 private:
  Pass& pass_;
  const Gpt2Network& network_;
  int64_t capacity_;
  std::vector<Tensor> layers_;
};

}  // namespace

Generator::Generator(Settings& settings, const Gpt2Network& network)
    : network_(network),
      sampler_(settings),
      most_new_(settings.integer("decode.tokens", 50, 1, 1 << 20)),
      seed_(Key{static_cast<uint64_t>(settings.integer("seed", 1, 0, std::numeric_limits<int64_t>::max()))}
                .named("sampling")) {}

std::vector<std::vector<int32_t>> Generator::operator()(Pass& pass, const MicroBatch& batch, int64_t classes,
                                                        int32_t end) const {
  std::vector<std::vector<int32_t>> texts = batch.targets;
  const Packing prompts = batch.packing_for(pass, &ExampleSize::target);
  const int64_t count = prompts.sequences();
  const Packing one_each = prompts.resized(std::vector<int64_t>(count, 1));
  Cache cache(pass, network_, count, std::min(prompts.longest() + most_new_, network_.positions()));
  const Tensor logits = pass.empty({count, classes});

  Var states = cache.advance(batch.joined_targets(), prompts.positions(), prompts, true);
  // A sequence that has ended repeats its last token, in place, until all have.
  std::vector<int32_t> tokens(count);
  std::vector<int32_t> positions(count);
  std::vector<bool> ended(count);
  std::vector<float> row(DryRun::active() ? 0 : classes);
  for (int64_t step = 0;; ++step) {
    gemm(pass.device, as_type(pass.device, states.value, pass.operand_type),
         Matrix(network_.output().weight->operand).row_range(0, classes).transposed(), logits);
    for (int64_t sequence = 0; sequence < count && !DryRun::active(); ++sequence) {
      if (ended[sequence]) continue;
      std::vector<int32_t>& text = texts[sequence];
      copy_bytes(row.data(), Matrix(logits).row_range(sequence, 1).data, 4 * classes, pass.device);
      const int32_t next = sampler_(row, seed_.at(batch.examples[sequence].id).at(step));
      if (next != end) text.push_back(next);
      ended[sequence] = next == end || step + 1 == most_new_ || std::ssize(text) == network_.positions();
      tokens[sequence] = text.back();
      positions[sequence] = static_cast<int32_t>(text.size() - 1);
    }
    if (DryRun::active() ? step > 0 : std::ranges::count(ended, false) == 0) return texts;
    states = cache.advance(tokens, positions, one_each, false);
  }
}

}  // namespace voxfit
