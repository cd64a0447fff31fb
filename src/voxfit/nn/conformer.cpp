// The Conformer of Gulati et al. (2020), with two changes. Its convolution module has LayerNorm, not
// BatchNorm, so that no example depends on another. Its positions are rotary, which any attention kernel can
// take.

#include "voxfit/nn/encoder.h"
#include "voxfit/ops/attention.h"
#include "voxfit/ops/convolution.h"
#include "voxfit/ops/elementwise.h"
#include "voxfit/ops/linear.h"
#include "voxfit/ops/norm.h"
#include "voxfit/ops/time_convolution.h"

namespace voxfit {
namespace {

struct Sizes {
  explicit Sizes(Settings& settings)
      : layers(settings.integer("model.layers", 16, 1, kMostLayers)),
        width(settings.integer("model.width", 256, 2, kWidestLayer)),
        heads(settings.integer("model.heads", 4, 1, 256)),
        expansion(settings.integer("model.expansion", 4, 1, 16)),
        kernel(settings.integer("model.kernel", 31, 1, 255)),
        subsampling(std::stoi(settings.choice("model.subsampling", {"4", "2", "8"}))),
        channels(settings.integer("model.subsampling_channels", 256, 1, 4096)),
        rotary(settings.choice("model.positions", {"rotary", "none"}) == "rotary"),
        dropout(dropout_rate(settings, "model.dropout", 0.1)) {
    if (width % (2 * heads) != 0 || width / heads > 256) {
      throw InputError("model.width is ", width, " and model.heads is ", heads,
                       ", but each head needs an even width of at most 256. Change one of them.");
    }
    if (kernel % 2 == 0) throw InputError("model.kernel is ", kernel, ", but must be odd.");
  }

  int64_t layers, width, heads, expansion, kernel, subsampling, channels;
  bool rotary;
  float dropout;
};

struct FeedForward {
  FeedForward(Parameters& parameters, const std::string& name, const Sizes& sizes)
      : norm(parameters.norm(name + ".norm", sizes.width)),
        up(parameters.linear(name + ".up", sizes.width, sizes.expansion * sizes.width)),
        down(parameters.linear(name + ".down", sizes.expansion * sizes.width, sizes.width)),
        inside{sizes.dropout, Key{}.named(name + ".up")},
        after{sizes.dropout, Key{}.named(name + ".down")} {}

  Var operator()(Pass& pass, const Var& x, const Packing& packing) const {
    Var branch = layer_norm(pass, x, norm, pass.operand_type);
    branch =
        linear(pass, branch, up, {.activation = Activation::kSwish, .packing = &packing, .dropout = inside});
    return add_linear(pass, x, branch, down, packing, after, 0.5F);
  }

  Norm norm;
  Affine up, down;
  Dropout inside, after;
};

struct SelfAttention {
  SelfAttention(Parameters& parameters, const std::string& name, const Sizes& sizes)
      : norm(parameters.norm(name + ".norm", sizes.width)),
        in(parameters.linear(name + ".in", sizes.width, 3 * sizes.width)),
        out(parameters.linear(name + ".out", sizes.width, sizes.width)),
        inside{sizes.dropout, Key{}.named(name + ".in")},
        after{sizes.dropout, Key{}.named(name + ".out")},
        heads(static_cast<int>(sizes.heads)) {}

  Var operator()(Pass& pass, const Var& x, const Packing& packing, const Tensor& rotary) const {
    Var branch = layer_norm(pass, x, norm, pass.operand_type);
    branch = linear(pass, branch, in);
    branch = attention(pass, branch, packing, {heads, inside, rotary});
    return add_linear(pass, x, branch, out, packing, after);
  }

  Norm norm;
  Affine in, out;
  Dropout inside, after;
  int heads;
};

struct ConvolutionModule {
  ConvolutionModule(Parameters& parameters, const std::string& name, const Sizes& sizes)
      : norm(parameters.norm(name + ".norm", sizes.width)),
        in(parameters.linear(name + ".in", sizes.width, 2 * sizes.width)),
        depthwise(parameters.depthwise(name + ".depthwise", sizes.kernel, sizes.width)),
        inner_norm(parameters.norm(name + ".inner_norm", sizes.width)),
        out(parameters.linear(name + ".out", sizes.width, sizes.width)),
        after{sizes.dropout, Key{}.named(name + ".out")} {}

  Var operator()(Pass& pass, const Var& x, const Packing& packing) const {
    Var branch = layer_norm(pass, x, norm, pass.operand_type);
    branch = linear(pass, branch, in);
    branch = glu(pass, branch);
    branch = depthwise_convolution(pass, branch, packing, depthwise,
                                   static_cast<int>(depthwise.weight->shape[0] / 2));
    branch = layer_norm(pass, branch, inner_norm, pass.operand_type, Activation::kSwish);
    return add_linear(pass, x, branch, out, packing, after);
  }

  Norm norm;
  Affine in, depthwise;
  Norm inner_norm;
  Affine out;
  Dropout after;
};

struct Layer {
  Layer(Parameters& parameters, const std::string& name, const Sizes& sizes)
      : first(parameters, name + ".first_feed_forward", sizes),
        attend(parameters, name + ".attention", sizes),
        convolve(parameters, name + ".convolution", sizes),
        second(parameters, name + ".second_feed_forward", sizes),
        norm(parameters.norm(name + ".norm", sizes.width)) {}

  Var operator()(Pass& pass, Var x, const Packing& packing, const Tensor& rotary, Type type) const {
    x = first(pass, x, packing);
    x = attend(pass, x, packing, rotary);
    x = convolve(pass, x, packing);
    x = second(pass, x, packing);
    return layer_norm(pass, x, norm, type);
  }

  FeedForward first;
  SelfAttention attend;
  ConvolutionModule convolve;
  FeedForward second;
  Norm norm;
};

class Conformer final : public Encoder {
 public:
  Conformer(Settings& settings, Parameters& parameters, int64_t bins) : sizes_(settings) {
    int64_t channels = 1;
    for (int64_t factor = 1; factor < sizes_.subsampling; factor *= 2) {
      halvings_.push_back(parameters.rectified(concat("encoder.subsampling.", halvings_.size()), 9 * channels,
                                               sizes_.channels));
      channels = sizes_.channels;
      bins = halved(bins);
    }
    projection_ = parameters.rectified("encoder.projection", bins * channels, sizes_.width);
    for (int64_t layer = 0; layer < sizes_.layers; ++layer)
      layers_.emplace_back(parameters, concat("encoder.layers.", layer), sizes_);
  }

  int64_t width() const override { return sizes_.width; }
  int64_t frames_for(int64_t input_frames) const override {
    return ceil_div(input_frames, sizes_.subsampling);
  }

  Sequences encode(Pass& pass, const Sequences& features) const override {
    std::vector<Packing> packings{features.packing};
    while (packings.size() <= halvings_.size()) packings.push_back(halved(packings.back()));
    const Packing packing = packings.back();
    Var x = pass.block(features.rows, [this, &pass, packings](const Var& input) {
      return subsample(pass, input, packings);
    });

    const Tensor rotary = sizes_.rotary ? rotary_table(pass, packing, sizes_.width / sizes_.heads) : Tensor();
    for (const Layer& layer : layers_) {
      const Type type = &layer == &layers_.back() ? pass.operand_type : at::kFloat;
      x = pass.block(x, [&layer, &pass, packing, rotary, type](const Var& input) {
        return layer(pass, input, packing, rotary, type);
      });
    }
    return {x, packing};
  }

 private:
  Var subsample(Pass& pass, const Var& features, const std::vector<Packing>& packings) const {
    Var x = convert(pass, features, pass.operand_type);
    for (size_t stage = 0; stage < halvings_.size(); ++stage)
      x = halving_convolution(pass, x, packings[stage], packings[stage + 1], halvings_[stage]);
    return linear(pass, x, projection_,
                  {.packing = &packings.back(),
                   .dropout = {sizes_.dropout, Key{}.named("encoder.projection")},
                   .in_fp32 = true});
  }

  Sizes sizes_;
  std::vector<Affine> halvings_;
  Affine projection_;
  std::vector<Layer> layers_;
};

}  // namespace

std::unique_ptr<Encoder> make_conformer(Settings& settings, Parameters& parameters, int64_t bins) {
  return std::make_unique<Conformer>(settings, parameters, bins);
}

}  // namespace voxfit
