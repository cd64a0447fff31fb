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
        packing_(inputs.packing),
        dropout_(inputs.dropout),
        type_(inputs.projected.scalar_type()),
        heads_(inputs.heads),
        head_width_(inputs.projected.size(1) / (3 * heads_)),
        padded_width_(round_up(head_width_, 8)),
        // A plan made without a card supposes the older kernel for fp16, which is what older cards use.
        flash_(type_ != at::kFloat && padded_width_ <= 192 &&
               (card::why_unusable().empty() ? card::has_bf16() : type_ == at::kBFloat16)),
        projected_(resized_heads(inputs.projected, head_width_, padded_width_)) {}

  Tensor forward() {
    if (!flash_) out_ = pass_.empty({packing_.rows(), width()}, type_);
    for (int64_t index = 0; index < (flash_ ? 1 : packing_.sequences()); ++index) {
      Call call{packing_.offset(index), flash_ ? packing_.rows() : packing_.length(index)};
      const Tensor out = (DryRun::active() ? declare_forward(call) : run_forward(call, packing_.key(index)))
                             .view({call.rows, width()});
      if (flash_) {
        out_ = out;
      } else {
        transfer(pass_.device, out, Matrix(out_).row_range(call.first, call.rows));
      }
      calls_.push_back(std::move(call));
    }
    return resized_heads(out_, padded_width_, head_width_);
  }

  Tensor operator()(const Tensor& out_gradient) const {
    const Tensor incoming = resized_heads(out_gradient, head_width_, padded_width_);
    const Tensor gradient = pass_.empty(projected_.sizes(), type_);
    for (const Call& call : calls_) {
      const std::array<Tensor, 3> parts =
          DryRun::active() ? declare_backward(call) : run_backward(call, incoming);
      for (int64_t part = 0; part < 3; ++part) {
        const Tensor dense = parts[part].contiguous();
        transfer(pass_.device, Matrix(dense).shaped(call.rows, width()),
                 Matrix(gradient).row_range(call.first, call.rows).column_range(part * width(), width()));
      }
    }
    return resized_heads(gradient, padded_width_, head_width_);
  }

 private:
  // FlashAttention takes all sequences in one call. The other kernel takes one a call: given several, it
  // draws different dropout masks in its two passes.
  struct Call {
    int64_t first, rows;
    Tensor log_sums, seed, offset;
  };

  int64_t width() const { return heads_ * padded_width_; }
  double scale() const { return 1 / std::sqrt(static_cast<double>(head_width_)); }

  // The kernels need heads whose width is a multiple of 8.
  Tensor resized_heads(const Tensor& tensor, int64_t from, int64_t to) const {
    if (from == to) return tensor;
    const int64_t heads = tensor.numel() / from;
    Tensor resized = pass_.zeros({packing_.rows(), heads / packing_.rows() * to}, type_);
    transfer(pass_.device, Matrix(tensor).shaped(heads, from).column_range(0, head_width_),
             Matrix(resized).shaped(heads, to).column_range(0, head_width_));
    return resized;
  }

  // [rows, heads, width], under a batch of one for the memory-efficient kernel.
  Tensor by_head(const Tensor& tensor, const Call& call, int64_t part = 0) const {
    const Tensor heads = tensor.view({packing_.rows(), -1, heads_, padded_width_})
                             .select(1, part)
                             .narrow(0, call.first, call.rows);
    return flash_ ? heads : heads.unsqueeze(0);
  }

  Tensor run_forward(Call& call, Key key) const {
    if (dropout_.rate > 0) {  // so that a recomputed block draws the same mask
      at::Generator generator = at::globalContext().defaultGenerator(projected_.device());
      const std::scoped_lock lock(generator.mutex());
      generator.set_current_seed(key.at(dropout_.site.bits).bits);
    }
    const Tensor q = by_head(projected_, call);
    const Tensor k = by_head(projected_, call, 1);
    const Tensor v = by_head(projected_, call, 2);
    Tensor out;
    if (flash_) {
      const Tensor& offsets = packing_.offsets_tensor();
      std::tie(out, call.log_sums, call.seed, call.offset, std::ignore) =
          at::_flash_attention_forward(q, k, v, offsets, offsets, packing_.longest(), packing_.longest(),
                                       dropout_.rate, false, false, scale());
    } else {
      std::tie(out, call.log_sums, call.seed, call.offset, std::ignore, std::ignore) =
          at::_efficient_attention_forward(q, k, v, {}, {}, {}, {}, {}, dropout_.rate, 0, true, scale());
    }
    return out.contiguous();
  }

  std::array<Tensor, 3> run_backward(const Call& call, const Tensor& incoming) const {
    const Tensor q = by_head(projected_, call);
    const Tensor k = by_head(projected_, call, 1);
    const Tensor v = by_head(projected_, call, 2);
    std::array<Tensor, 3> parts;
    if (flash_) {
      const Tensor& offsets = packing_.offsets_tensor();
      std::tie(parts[0], parts[1], parts[2]) = at::_flash_attention_backward(
          by_head(incoming, call), q, k, v, by_head(out_, call), call.log_sums, offsets, offsets,
          packing_.longest(), packing_.longest(), dropout_.rate, false, call.seed, call.offset, scale());
    } else {
      std::tie(parts[0], parts[1], parts[2], std::ignore) = at::_efficient_attention_backward(
          by_head(incoming, call), q, k, v, {}, by_head(out_, call), {}, {}, call.rows, call.rows,
          call.log_sums, dropout_.rate, call.seed, call.offset, 0, false, scale());
    }
    return parts;
  }

  Tensor declare_forward(Call& call) const {
    Tensor out = pass_.empty({call.rows, width()}, type_);
    call.log_sums = pass_.empty({heads_, round_up(call.rows, 32)});
    call.seed = pass_.empty({1});
    call.offset = pass_.empty({1});
    const Tensor accumulator = pass_.empty({!flash_ && padded_width_ > 128 ? out.numel() : 0});
    return out;
  }

  // Both kernels sum gradients in fp32, over blocks of rows that do not cross sequences.
  std::array<Tensor, 3> declare_backward(const Call& call) const {
    std::array<Tensor, 3> parts;
    for (Tensor& part : parts) part = pass_.empty({call.rows, width()}, type_);
    const int64_t rows = flash_ ? call.rows + 128 * packing_.sequences() : round_up(call.rows, 128);
    const int64_t sums = flash_ ? round_up(padded_width_, 32) : 3 * round_up(padded_width_, 128);
    const Tensor workspace = pass_.empty({rows, heads_, sums + 2});
    const Tensor products = pass_.empty({flash_ ? 0 : 3 * call.rows * width()});
    return parts;
  }

  const Pass& pass_;
  Packing packing_;
  Dropout dropout_;
  Type type_;
  int64_t heads_, head_width_, padded_width_;
  bool flash_;
  Tensor projected_, out_;
  std::vector<Call> calls_;
};

}  // namespace

AttentionResult attention(const Pass& pass, const AttentionInputs& inputs) {
  LibraryAttention op(pass, inputs);
  Tensor out = op.forward();
  return {std::move(out), std::move(op)};
}

}  // namespace voxfit::cuda
