#include "voxfit/models/ecapa/network.h"

#include "voxfit/ops/elementwise.h"
#include "voxfit/ops/linear.h"
#include "voxfit/ops/norm.h"
#include "voxfit/ops/pooling.h"
#include "voxfit/ops/rearrange.h"

namespace voxfit {

namespace {

constexpr int kSlices = 8;
constexpr int kBlocks = 3;

}  // namespace

EcapaNetwork::Unit::Unit(Parameters& parameters, const std::string& name, int64_t in, int64_t out, int kernel,
                         int dilation)
    : taps{kernel, kernel / 2, dilation, true},
      convolution(parameters.convolution(name + ".conv.conv", in, out, kernel)),
      norm(parameters.batch_norm(name + ".norm.norm", out)) {}

Var EcapaNetwork::Unit::operator()(Pass& pass, const Var& x, const Packing& packing) const {
  return batch_norm(pass, rectified_convolution(pass, x, packing, convolution, taps), norm,
                    packing.sequences());
}

EcapaNetwork::Block::Block(Parameters& parameters, const std::string& name, int64_t width, int64_t squeezed,
                           int dilation)
    : first(parameters, name + ".tdnn1", width, width),
      last(parameters, name + ".tdnn2", width, width),
      squeeze(parameters.convolution(name + ".se_block.conv1.conv", width, squeezed, 1)),
      excite(parameters.convolution(name + ".se_block.conv2.conv", squeezed, width, 1)) {
  for (int slice = 0; slice + 1 < kSlices; ++slice)
    slices.emplace_back(parameters, concat(name, ".res2net_block.blocks.", slice), width / kSlices,
                        width / kSlices, 3, dilation);
}

Var EcapaNetwork::Block::operator()(Pass& pass, const Var& x, const Packing& packing) const {
  const int64_t width = x.width() / kSlices;
  Var branch = first(pass, x, packing);
  {
    // The first slice passes as it is. From the third on, each also gets the result of the one before.
    std::vector<Var> parts{pick_columns(pass, branch, 0, width)};
    for (const Unit& unit : slices) {
      const Var own = pick_columns(pass, branch, std::ssize(parts) * width, width);
      parts.push_back(unit(pass, parts.size() == 1 ? own : add_weighted(pass, own, parts.back()), packing));
    }
    branch = {};
    branch = join_columns(pass, parts);
  }
  branch = last(pass, branch, packing);
  Var summary = convert(pass, sequence_means(pass, branch, packing), pass.operand_type);
  summary = linear(pass, summary, squeeze, {.activation = Activation::kRelu});
  return add_gated(pass, x, branch, packing, linear(pass, summary, excite, {.in_fp32 = true}));
}

EcapaNetwork::EcapaNetwork(Settings& settings, Parameters& parameters, int64_t bins) {
  const int64_t width = settings.integer("model.width", 1024, kSlices, kWidestLayer);
  if (width % kSlices != 0)
    throw InputError("model.width is ", width, ", but must be a multiple of ", kSlices, ".");
  const int64_t joined = kBlocks * width;
  const int64_t squeezed = settings.integer("model.squeeze_width", 128, 1, kWidestLayer);
  const int64_t attention = settings.integer("model.attention_width", 128, 1, kWidestLayer);
  stem_.emplace(parameters, "blocks.0", bins, width, 5);
  for (int block = 1; block <= kBlocks; ++block)
    blocks_.emplace_back(parameters, concat("blocks.", block), width, squeezed, block + 1);
  aggregation_.emplace(parameters, "mfa", joined, joined);
  attention_.emplace(parameters, "asp.tdnn", 3 * joined, attention);
  attention_output_ = parameters.convolution("asp.conv.conv", attention, joined, 1);
  pooled_norm_ = parameters.batch_norm("asp_bn.norm", 2 * joined);
  output_ =
      parameters.convolution("fc.conv", 2 * joined, settings.integer("model.embedding", 192, 1, 4096), 1);
}

// Attentive statistics pooling, whose attention sees each frame beside the utterance's mean and deviation.
Var EcapaNetwork::pool(Pass& pass, const Var& x, const Packing& packing) const {
  const Var context = convert(pass, pool_statistics(pass, x, packing), pass.operand_type);
  Var hidden = rectified_with_context(pass, x, packing, context, attention_->convolution);
  hidden = apply_tanh(pass, batch_norm(pass, hidden, attention_->norm, packing.sequences()));
  return pool_statistics(pass, x, packing, linear(pass, hidden, attention_output_));
}

Var EcapaNetwork::operator()(Pass& pass, const Sequences& features) const {
  const Packing& packing = features.packing;
  Var x = pass.block(features.rows, [this, &pass, packing](const Var& input) {
    return (*stem_)(pass, convert(pass, input, pass.operand_type), packing);
  });
  std::vector<Var> results;
  for (const Block& block : blocks_) {
    x = pass.block(x, [&pass, &block, packing](const Var& input) { return block(pass, input, packing); });
    results.push_back(x);
  }
  x = pass.block(x, [this, &pass, packing, results](const Var& /*last*/) {
    return (*aggregation_)(pass, join_columns(pass, results), packing);
  });
  results.clear();
  x = batch_norm(pass, pool(pass, x, packing), pooled_norm_, packing.sequences());
  return linear(pass, convert(pass, x, pass.operand_type), output_, {.in_fp32 = true});
}

}  // namespace voxfit
