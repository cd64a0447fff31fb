// Attention by PyTorch's FlashAttention or, in fp32 and before Ampere, its memory-efficient kernel. They
// allocate for themselves, so a dry run allocates what they would.

#include <ATen/Context.h>
#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>

#include <array>
#include <cmath>

#include "voxfit/memory/card.h"
#include "voxfit/ops/attention_kernel.h"
#include "voxfit/ops/buffers.h"

namespace voxfit::cuda {
namespace {

class LibraryAttention {
 public:
  LibraryAttention(const Pass& pass, const AttentionInputs& inputs)
      : pass_(pass),
        packings_{inputs.query_packing, inputs.memory_packing},
        dropout_(inputs.dropout),
        causal_(inputs.causal),
        type_(inputs.queries.scalar_type()),
        heads_(inputs.heads),
        head_width_(inputs.width / heads_),
        padded_width_(round_up(head_width_, 8)),
        // A plan made without a card supposes the older kernel for fp16, which is what older cards use.
        flash_(type_ != at::kFloat && padded_width_ <= 192 &&
               (card::why_unusable().empty() ? card::has_bf16() : type_ == at::kBFloat16)),
        queries_(resized_heads(inputs.queries, head_width_, padded_width_)),
        memory_(inputs.is_self() ? queries_ : resized_heads(inputs.memory, head_width_, padded_width_)) {}

  Tensor forward() {
    const auto& [asking, asked] = packings_;
    if (!flash_) out_ = pass_.empty({asking.rows(), width()}, type_);
    for (int64_t index = 0; index < (flash_ ? 1 : asking.sequences()); ++index) {
      const auto rows_in = [&](const Packing& packing) {
        return Rows{packing.offset(index), flash_ ? packing.rows() : packing.length(index)};
      };
      Call call{rows_in(asking), rows_in(asked)};
      const Tensor out = (DryRun::active() ? declare_forward(call) : run_forward(call, asking.key(index)))
                             .view({call.queries.count, width()});
      if (flash_) {
        out_ = out;
      } else {
        transfer(pass_.device, out, Matrix(out_).row_range(call.queries.first, call.queries.count));
      }
      calls_.push_back(std::move(call));
    }
    return resized_heads(out_, padded_width_, head_width_);
  }

  AttentionGradients operator()(const Tensor& out_gradient) const {
    const bool is_self = queries_.is_same(memory_);
    const Tensor incoming = resized_heads(out_gradient, head_width_, padded_width_);
    const Tensor of_queries = pass_.empty(queries_.sizes(), type_);
    const Tensor of_memory = is_self ? of_queries : pass_.empty(memory_.sizes(), type_);
    for (const Call& call : calls_) {
      const std::array<Tensor, 3> parts =
          DryRun::active() ? declare_backward(call) : run_backward(call, incoming);
      for (int64_t part = 0; part < 3; ++part) {
        const Tensor dense = parts[part].contiguous();
        const Rows rows = part == 0 ? call.queries : call.keys;
        const Matrix all = part == 0 ? of_queries : of_memory;
        transfer(pass_.device, Matrix(dense).shaped(rows.count, width()),
                 all.row_range(rows.first, rows.count)
                     .column_range(part == 0 ? 0 : all.columns - (3 - part) * width(), width()));
      }
    }
    const Tensor narrowed = resized_heads(of_queries, padded_width_, head_width_);
    return {narrowed, is_self ? narrowed : resized_heads(of_memory, padded_width_, head_width_)};
  }

 private:
  struct Rows {
    int64_t first, count;
  };

  // FlashAttention takes all sequences in one call. The other kernel takes one a call: given several, it
  // draws different dropout masks in its two passes.
  struct Call {
    Rows queries, keys;
    Tensor log_sums, seed, offset;
  };

  int64_t width() const { return heads_ * padded_width_; }
  double scale() const { return 1 / std::sqrt(static_cast<double>(head_width_)); }

  // The kernels need heads whose width is a multiple of 8.
  Tensor resized_heads(const Tensor& tensor, int64_t from, int64_t to) const {
    if (from == to) return tensor;
    const int64_t heads = tensor.numel() / from;
    Tensor resized = pass_.zeros({tensor.size(0), heads / tensor.size(0) * to}, type_);
    transfer(pass_.device, Matrix(tensor).shaped(heads, from).column_range(0, head_width_),
             Matrix(resized).shaped(heads, to).column_range(0, head_width_));
    return resized;
  }

  // [rows, heads, width], under a batch of one for the memory-efficient kernel.
  Tensor by_head(const Tensor& tensor, Rows rows, int64_t part = 0) const {
    const Tensor heads = tensor.view({tensor.size(0), -1, heads_, padded_width_})
                             .select(1, part)
                             .narrow(0, rows.first, rows.count);
    return flash_ ? heads : heads.unsqueeze(0);
  }

  std::array<Tensor, 3> inputs_of(const Call& call) const {
    return {by_head(queries_, call.queries), by_head(memory_, call.keys, -2),
            by_head(memory_, call.keys, -1)};
  }

  // The memory-efficient kernel's name for the mask.
  int64_t mask_type() const { return causal_ ? 1 : 0; }

  Tensor run_forward(Call& call, Key key) const {
    if (dropout_.rate > 0) {  // so that a recomputed block draws the same mask
      at::Generator generator = at::globalContext().defaultGenerator(queries_.device());
      const std::scoped_lock lock(generator.mutex());
      generator.set_current_seed(key.at(dropout_.site.bits).bits);
    }
    const auto [q, k, v] = inputs_of(call);
    const auto& [asking, asked] = packings_;
    Tensor out;
    if (flash_) {
      std::tie(out, call.log_sums, call.seed, call.offset, std::ignore) = at::_flash_attention_forward(
          q, k, v, asking.offsets_tensor(), asked.offsets_tensor(), asking.longest(), asked.longest(),
          dropout_.rate, causal_, false, scale());
    } else {
      std::tie(out, call.log_sums, call.seed, call.offset, std::ignore, std::ignore) =
          at::_efficient_attention_forward(q, k, v, {}, {}, {}, {}, {}, dropout_.rate, mask_type(), true,
                                           scale());
    }
    return out.contiguous();
  }

  std::array<Tensor, 3> run_backward(const Call& call, const Tensor& incoming) const {
    const auto [q, k, v] = inputs_of(call);
    const auto& [asking, asked] = packings_;
    std::array<Tensor, 3> parts;
    if (flash_) {
      std::tie(parts[0], parts[1], parts[2]) = at::_flash_attention_backward(
          by_head(incoming, call.queries), q, k, v, by_head(out_, call.queries), call.log_sums,
          asking.offsets_tensor(), asked.offsets_tensor(), asking.longest(), asked.longest(), dropout_.rate,
          causal_, call.seed, call.offset, scale());
    } else {
      std::tie(parts[0], parts[1], parts[2], std::ignore) = at::_efficient_attention_backward(
          by_head(incoming, call.queries), q, k, v, {}, by_head(out_, call.queries), {}, {},
          call.queries.count, call.keys.count, call.log_sums, dropout_.rate, call.seed, call.offset,
          mask_type(), false, scale());
    }
    return parts;
  }

  Tensor declare_forward(Call& call) const {
    Tensor out = pass_.empty({call.queries.count, width()}, type_);
    call.log_sums = pass_.empty({heads_, round_up(call.queries.count, 32)});
    call.seed = pass_.empty({1});
    call.offset = pass_.empty({1});
    const Tensor accumulator = pass_.empty({!flash_ && padded_width_ > 128 ? out.numel() : 0});
    return out;
  }

  // Both kernels sum gradients in fp32, over blocks of rows that do not cross sequences.
  std::array<Tensor, 3> declare_backward(const Call& call) const {
    const auto gradient = [&](Rows of) { return pass_.empty({of.count, width()}, type_); };
    std::array<Tensor, 3> parts{gradient(call.queries), gradient(call.keys), gradient(call.keys)};
    const int64_t most = std::max(call.queries.count, call.keys.count);
    const int64_t rows = flash_ ? most + 128 * packings_[0].sequences() : round_up(most, 128);
    const int64_t sums = flash_ ? round_up(padded_width_, 32) : 3 * round_up(padded_width_, 128);
    const Tensor workspace = pass_.empty({rows, heads_, sums + 2});
    const Tensor products = pass_.empty({flash_ ? 0 : 3 * most * width()});
    return parts;
  }

  const Pass& pass_;
  std::array<Packing, 2> packings_;  // of the queries, and of the memory
  Dropout dropout_;
  bool causal_;
  Type type_;
  int64_t heads_, head_width_, padded_width_;
  bool flash_;
  Tensor queries_, memory_, out_;
  std::vector<Call> calls_;
};

}  // namespace

AttentionResult attention(const Pass& pass, const AttentionInputs& inputs) {
  LibraryAttention op(pass, inputs);
  Tensor out = op.forward();
  return {std::move(out), std::move(op)};
}

}  // namespace voxfit::cuda
