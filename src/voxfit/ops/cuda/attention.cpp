// Attention over packed sequences by PyTorch's FlashAttention or, in fp32 and before Ampere, its
// memory-efficient kernel. They allocate for themselves, so a dry run allocates what they would.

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
        rows_(packing_.rows()),
        heads_(inputs.heads),
        head_width_(inputs.projected.size(1) / (3 * heads_)),
        padded_width_(round_up(head_width_, 8)),
        // A plan made without a card supposes the older kernel for fp16, which is what older cards use.
        flash_(type_ != at::kFloat && padded_width_ <= 192 &&
               (card::why_unusable().empty() ? card::has_bf16() : type_ == at::kBFloat16)),
        projected_(resized_heads(inputs.projected, head_width_, padded_width_)) {}

  Tensor forward() {
    if (DryRun::active()) {
      out_ = pass_.empty({rows_, heads_ * padded_width_}, type_);
      log_sums_ = pass_.empty({heads_ * (flash_ ? rows_ : padded_rows(32))});
      seed_ = pass_.empty({1});
      offset_ = pass_.empty({1});
      const Tensor accumulator = pass_.empty({!flash_ && padded_width_ > 128 ? out_.numel() : 0});
    } else {
      run_forward();
    }
    return resized_heads(out_, padded_width_, head_width_);
  }

  Tensor operator()(const Tensor& out_gradient) const {
    const Tensor incoming = resized_heads(out_gradient, head_width_, padded_width_);
    const std::array<Tensor, 3> parts = DryRun::active() ? declare_backward() : run_backward(incoming);
    const Tensor gradient = pass_.empty(projected_.sizes(), type_);
    const int64_t width = heads_ * padded_width_;
    for (int64_t part = 0; part < 3; ++part) {
      transfer(pass_.device, Matrix(parts[part]).shaped(rows_, width),
               Matrix(gradient).column_range(part * width, width));
    }
    return resized_heads(gradient, padded_width_, head_width_);
  }

 private:
  // The kernels need heads whose width is a multiple of 8.
  Tensor resized_heads(const Tensor& tensor, int64_t from, int64_t to) const {
    if (from == to) return tensor;
    const int64_t heads = tensor.numel() / from;
    Tensor resized = pass_.zeros({rows_, heads / rows_ * to}, type_);
    transfer(pass_.device, Matrix(tensor).shaped(heads, from).column_range(0, head_width_),
             Matrix(resized).shaped(heads, to).column_range(0, head_width_));
    return resized;
  }

  int64_t padded_rows(int64_t step) const {
    return packing_.sequences() * round_up(packing_.longest(), step);
  }
  double scale() const { return 1 / std::sqrt(static_cast<double>(head_width_)); }

  // [rows, heads, width], under a batch of one for the memory-efficient kernel.
  Tensor by_head(const Tensor& tensor, int64_t part = 0) const {
    const Tensor heads = tensor.view({rows_, -1, heads_, padded_width_}).select(1, part);
    return flash_ ? heads : heads.unsqueeze(0);
  }

  void run_forward() {
    if (dropout_.rate > 0) {  // so that a recomputed block draws the same mask
      at::Generator generator = at::globalContext().defaultGenerator(projected_.device());
      const std::scoped_lock lock(generator.mutex());
      generator.set_current_seed(packing_.key(0).at(dropout_.site.bits).bits);
    }
    const Tensor& offsets = packing_.offsets_tensor();
    const int64_t longest = packing_.longest();
    if (flash_) {
      std::tie(out_, log_sums_, seed_, offset_, std::ignore) = at::_flash_attention_forward(
          by_head(projected_), by_head(projected_, 1), by_head(projected_, 2), offsets, offsets, longest,
          longest, dropout_.rate, false, false, scale());
    } else {
      std::tie(out_, log_sums_, seed_, offset_, std::ignore, std::ignore) = at::_efficient_attention_forward(
          by_head(projected_), by_head(projected_, 1), by_head(projected_, 2), {}, offsets, offsets, longest,
          longest, dropout_.rate, 0, true, scale());
    }
    out_ = out_.view({rows_, -1});
  }

  std::array<Tensor, 3> run_backward(const Tensor& incoming) const {
    const Tensor& offsets = packing_.offsets_tensor();
    const int64_t longest = packing_.longest();
    std::array<Tensor, 3> parts;
    if (flash_) {
      std::tie(parts[0], parts[1], parts[2]) =
          at::_flash_attention_backward(by_head(incoming), by_head(projected_), by_head(projected_, 1),
                                        by_head(projected_, 2), by_head(out_), log_sums_, offsets, offsets,
                                        longest, longest, dropout_.rate, false, seed_, offset_, scale());
    } else {
      std::tie(parts[0], parts[1], parts[2], std::ignore) = at::_efficient_attention_backward(
          by_head(incoming), by_head(projected_), by_head(projected_, 1), by_head(projected_, 2), {},
          by_head(out_), offsets, offsets, longest, longest, log_sums_, dropout_.rate, seed_, offset_, 0,
          false, scale());
    }
    for (Tensor& part : parts) part = part.contiguous();
    return parts;
  }

  // Both kernels sum the queries' gradient in fp32, over blocks of rows that do not cross sequences.
  std::array<Tensor, 3> declare_backward() const {
    std::array<Tensor, 3> parts;
    for (Tensor& part : parts) part = pass_.empty(out_.sizes(), type_);
    const int64_t rows = flash_ ? rows_ + 128 * packing_.sequences() : padded_rows(128);
    const int64_t width =
        flash_ ? round_up(padded_width_, 32) : round_up(padded_width_, 128) * (type_ == at::kFloat ? 1 : 3);
    const Tensor workspace = pass_.empty({rows, heads_, width + 2});
    const Tensor products = pass_.empty({flash_ ? 0 : 3 * out_.numel()});
    return parts;
  }

  const Pass& pass_;
  Packing packing_;
  Dropout dropout_;
  Type type_;
  int64_t rows_, heads_, head_width_, padded_width_;
  bool flash_;
  Tensor projected_, out_, log_sums_, seed_, offset_;
};

}  // namespace

AttentionResult attention(const Pass& pass, const AttentionInputs& inputs) {
  LibraryAttention op(pass, inputs);
  Tensor out = op.forward();
  return {std::move(out), std::move(op)};
}

}  // namespace voxfit::cuda
