#include <ATen/ops/arange.h>
#include <ATen/ops/conv1d.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/glu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/pad.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/tensor.h>

#include "ops/reference.h"
#include "support/op_check.h"
#include "voxfit/ops/attention.h"
#include "voxfit/ops/buffers.h"
#include "voxfit/ops/convolution.h"
#include "voxfit/ops/elementwise.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/linear.h"
#include "voxfit/ops/norm.h"
#include "voxfit/ops/rearrange.h"
#include "voxfit/ops/time_convolution.h"

namespace voxfit {
namespace {

using reference::each_sequence;

class Layers : public OpCheck {
 protected:
  Tensor affine(const Var& x, Affine layer) const {
    return at::linear(ref(x), ref(layer.weight), ref(layer.bias));
  }

  void check_attention(const std::vector<int64_t>& sizes, int heads, int64_t width, bool rotary, Dropout drop,
                       bool causal = false) {
    const Packing own = pack(sizes);
    const Var x = input({own.rows(), 3L * heads * width}, type());
    std::vector<Tensor> masks(heads);
    for (int head = 0; head < heads; ++head)
      masks[head] = mask(sizes, own.longest(), {drop.rate, drop.site.at(head)});
    const Tensor expected = each_sequence(ref(x), sizes, [&](int64_t index, const Tensor& sequence) {
      const int64_t length = sequence.size(0);
      const Tensor parts = sequence.view({length, 3, heads, width}).permute({1, 2, 0, 3});
      const Tensor angles = at::arange(length, at::kDouble)
                                .outer(at::pow(10000, at::arange(width / 2, at::kDouble) * -2 / width));
      const auto turned = [&](const Tensor& head) {
        const auto halves = head.chunk(2, -1);
        return rotary ? at::cat({halves[0] * angles.cos() - halves[1] * angles.sin(),
                                 halves[1] * angles.cos() + halves[0] * angles.sin()},
                                -1)
                      : head;
      };
      std::vector<Tensor> results(heads);
      for (int head = 0; head < heads; ++head) {
        Tensor scores = turned(parts[0][head]).mm(turned(parts[1][head]).t()) / std::sqrt(width);
        if (causal) scores = scores - scores.new_full({length, length}, 1e9).triu(1);
        const Tensor weights = scores.softmax(-1);
        results[head] = (weights * masks[head].narrow(0, own.offset(index), length).narrow(1, 0, length))
                            .mm(parts[2][head]);
      }
      return at::cat(results, 1);
    });
    expect_agreement(
        [&](Pass& pass) {
          return attention(pass, x, own,
                           {heads, drop, rotary ? rotary_table(pass, own, width) : Tensor(), causal});
        },
        expected);
  }

  void check_lstm(int64_t directions) {
    const LstmLayer layer = parameters.lstm("lstm", 13, 21, directions);
    fill_parameters();
    const Var x = input({rows, 13}, type());
    std::vector<Tensor> weights;
    for (int64_t direction = 0; direction < directions; ++direction) {
      for (const Parameter* own :
           {layer.input.weight, layer.hidden.weight, layer.input.bias, layer.hidden.bias}) {
        weights.push_back(ref(own).chunk(directions)[direction]);
      }
    }
    const Tensor expected = each_sequence(ref(x), lengths, [&](int64_t /*index*/, const Tensor& sequence) {
      const Tensor zeros = sequence.new_zeros({directions, 1, 21});
      return std::get<0>(at::lstm(sequence.unsqueeze(1), {zeros, zeros}, weights, true, 1, 0, true,
                                  directions == 2, false))
          .squeeze(1);
    });
    expect_agreement([&](Pass& pass) { return lstm(pass, x, packing, layer); }, expected);
  }

  const std::vector<int64_t> lengths{37, 1, 150, 2, 14};
  const Packing packing = pack(lengths);
  const int64_t rows = packing.rows();
  const Dropout dropout{0.3F, Key{}.named("site")};
};

TEST_P(Layers, GemmTakesAnyShapeAndLayoutAndSumsInFp32) {
  for (uint64_t trial = 0; trial < 80; ++trial) {
    const Key key = Key{trial}.named("gemm");
    const auto side = [&](int which) {
      if (trial >= 76) return 1030 + key.at(which).below(70);            // several tiles and passes at once
      if (trial >= 48 && which == 0) return 1 + key.at(which).below(3);  // as in generating
      return 1 + key.at(which).below(trial % 4 == static_cast<uint64_t>(which) ? 2300 : 70);
    };
    // Each factor is a part of a wider buffer, stored either way round.
    const auto factor = [&](int64_t height, int64_t width, bool turned) {
      const Tensor stored =
          on_device(random({turned ? width : height, (turned ? height : width) + 3}), type());
      const Matrix view = Matrix(stored).column_range(3, stored.size(1) - 3);
      const Tensor values = on_host(stored).narrow(1, 3, view.columns);
      return std::tuple(stored, turned ? view.transposed() : view, turned ? values.t() : values);
    };
    const auto [a_stored, a, a_values] = factor(side(0), side(1), key.at(3).below(2) == 0);
    const auto [b_stored, b, b_values] = factor(side(1), side(2), key.at(4).below(2) == 0);
    const bool accumulate = key.at(5).below(2) == 0;
    const bool wide = key.at(6).below(2) == 0;
    const Tensor c =
        on_device(random({side(0), side(2)}) * (accumulate ? 1 : std::nan("")), wide ? at::kFloat : type());
    const Tensor expected = accumulate ? on_host(c) + a_values.mm(b_values) : a_values.mm(b_values);
    gemm(test_device(), a, b, c, accumulate);
    EXPECT_LT(relative_error(c, expected), wide ? 1e-5 : tolerance() / 6) << "trial " << trial;
  }
}

TEST_P(Layers, ConversionRoundsAsPyTorchDoes) {
  const Tensor special = at::tensor({0.0, -0.0, 65504.0, 65519.9, 65520.0, 1e-8, 6e-8, 6.1e-5, 1e30,
                                     1 + 0x1p-8, 1 + 0x1p-11, HUGE_VAL, -HUGE_VAL, std::nan("")});
  const Tensor values =
      at::cat({special, random({4000}) * (random({4000}) * 8).exp()}).view({1, -1}).to(at::kFloat);
  const Tensor there_and_back =
      as_type(test_device(), as_type(test_device(), on_device(values, at::kFloat), type()), at::kFloat);
  EXPECT_TRUE(there_and_back.cpu().allclose(values.to(type()).to(at::kFloat), 0, 0, true));
}

TEST_P(Layers, DropoutKeepsItsShareWithoutPatterns) {
  const Tensor kept = (mask({400, 400}, 500, dropout) > 0).to(at::kDouble) - 0.7;
  const Tensor other_site = (mask({400, 400}, 500, {0.3F, Key{}.named("other")}) > 0).to(at::kDouble) - 0.7;
  const double noise = 4 * std::sqrt(0.21 / static_cast<double>(kept.numel()));
  EXPECT_NEAR(kept.mean().item<double>(), 0, noise);
  for (const Tensor& neighbour : {kept.roll(1, 0), kept.roll(1, 1), kept.roll(400, 0), other_site}) {
    EXPECT_NEAR((kept * neighbour).mean().item<double>(), 0, noise / 2);
  }
}

TEST_P(Layers, LinearWithSwishAndDropout) {
  const Affine layer = parameters.linear("layer", 45, 67);
  fill_parameters();
  const Var x = input({rows, 45}, type());
  expect_agreement(
      [&](Pass& pass) {
        return linear(pass, x, layer,
                      {.activation = Activation::kSwish, .packing = &packing, .dropout = dropout});
      },
      at::silu(affine(x, layer)) * mask(lengths, 67, dropout));
}

TEST_P(Layers, AnActivationUsedThreeTimesGetsTheSumOfItsGradients) {
  const Affine first = parameters.linear("first", 45, 45);
  const Affine second = parameters.linear("second", 45, 45);
  fill_parameters();
  const Var x = input({rows, 45}, type());
  expect_agreement(
      [&](Pass& pass) {
        const Var sum =
            add_linear(pass, linear(pass, x, first, {.in_fp32 = true}), x, second, packing, dropout, 0.5F);
        return add_weighted(pass, sum, drop(pass, x, packing, dropout, at::kFloat), 2);
      },
      affine(x, first) + (0.5 * affine(x, second) + 2 * ref(x)) * mask(lengths, 45, dropout));
}

TEST_P(Layers, LayerNormTwiceWithAndWithoutSwish) {
  const Norm norm = parameters.norm("norm", 77);
  fill_parameters(1);
  const Var x = input(random({rows, 77}) * 3 + 10, at::kFloat);
  const Tensor normalized = at::layer_norm(ref(x), {77}, ref(norm.weight), ref(norm.bias));
  expect_agreement(
      [&](Pass& pass) {
        return add_weighted(pass, layer_norm(pass, x, norm, at::kFloat),
                            layer_norm(pass, x, norm, type(), Activation::kSwish), 3);
      },
      normalized + 3 * at::silu(normalized));
}

TEST_P(Layers, Glu) {
  const Var x = input({rows, 70}, type());
  expect_agreement([&](Pass& pass) { return glu(pass, x); }, at::glu(ref(x)));
}

TEST_P(Layers, EmbeddingWithRepeatedIds) {
  const Parameter* table = parameters.embedding("table", 9, 40);
  fill_parameters();
  const std::vector<int32_t> ids{3, 0, 3, 8, 3, 0, 5};
  expect_agreement([&](Pass& pass) { return embed(pass, *table, ids, type()); },
                   ref(table).index_select(0, at::tensor(ids)));
}

TEST_P(Layers, DepthwiseConvolutionStaysInsideEachSequence) {
  const Affine layer = parameters.depthwise("layer", 7, 43);
  fill_parameters();
  const Var x = input({rows, 43}, type());
  const auto convolved = [&](int64_t past) {
    return each_sequence(ref(x), lengths, [&](int64_t /*index*/, const Tensor& sequence) {
      return at::conv1d(at::pad(sequence.t(), {past, 6 - past}), ref(layer.weight).t().unsqueeze(1),
                        ref(layer.bias), 1, at::IntArrayRef{0}, 1, 43)
          .t();
    });
  };
  expect_agreement(
      [&](Pass& pass) {
        return add_weighted(pass, depthwise_convolution(pass, x, packing, layer, 3),
                            depthwise_convolution(pass, x, packing, layer, 6), 1);
      },
      convolved(3) + convolved(6));
}

TEST_P(Layers, HalvingConvolutionAcrossTiles) {
  const Affine layer = parameters.linear("layer", 45, 6);
  fill_parameters();
  // Inputs on a coarse grid and biases off it, so that rounding moves no sum across ReLU's kink.
  for (const Parameter* own : {layer.weight, layer.bias}) {
    ref(own).detach().copy_((ref(own).detach() * 4).round() / 2 + (own == layer.bias ? 0.25 : 0));
    own->value.copy_(ref(own).detach());
  }
  parameters.round_operands();
  const Var x = input(random({rows, 35}).round(), type());
  const Packing out_packing = halved(packing);
  const Tensor expected = each_sequence(ref(x), lengths, [&](int64_t /*index*/, const Tensor& sequence) {
    const Tensor image = sequence.view({-1, 7, 5}).permute({2, 0, 1});
    return at::conv2d(image, ref(layer.weight).view({6, 3, 3, 5}).permute({0, 3, 1, 2}), ref(layer.bias), 2,
                      1)
        .relu()
        .permute({1, 2, 0})
        .flatten(1);
  });
  expect_agreement([&](Pass& pass) { return halving_convolution(pass, x, packing, out_packing, layer); },
                   expected, {.tile_bytes = 9000});
}

TEST_P(Layers, AttentionWithRotaryPositions) { check_attention(lengths, 3, 16, true, {}); }

TEST_P(Layers, CausalAttention) {
  check_attention({1100, 1, 97, 96}, 2, 16, false, test_device() == Device::kCpu ? dropout : Dropout{}, true);
}

TEST_P(Layers, AttentionOverSeveralBlocksWithAnOddHeadWidth) { check_attention({1100, 3}, 2, 12, false, {}); }

TEST_P(Layers, AttentionWithKeyedDropout) {
  if (test_device() == Device::kCuda)
    GTEST_SKIP() << "The GPU's library draws its own mask; the next test covers it.";
  check_attention({600, 20}, 2, 8, true, dropout);
}

// The result is linear in v, so <gradient of out, out> = <gradient of v, v> if both passes drew one mask.
TEST_P(Layers, AttentionDrawsOneMaskInBothPassesAndWhenRunAgain) {
  const Var x = input({rows, 96}, type());
  const Op op = [&](Pass& pass) { return attention(pass, x, packing, {2, dropout}); };
  const Tensor out = on_host(run(op, random({rows, 32})));
  x.gradient->take();
  EXPECT_TRUE(on_host(run(op, out)).equal(out));
  const auto through_values = (on_host(x.gradient->take()) * ref(x)).narrow(1, 64, 32).sum().item<double>();
  EXPECT_NEAR(through_values / out.square().sum().item<double>(), 1, tolerance());
  EXPECT_GT(relative_error(run([&](Pass& pass) { return attention(pass, x, packing, {2}); }, out), out), 0.2);
}

TEST_P(Layers, ForwardLstm) { check_lstm(1); }

TEST_P(Layers, BidirectionalLstm) { check_lstm(2); }

TEST_P(Layers, ARecomputedBlockReplaysItsDropout) {
  const Affine layer = parameters.linear("layer", 30, 30);
  fill_parameters();
  const Var x = input({rows, 30}, type());
  const auto step = [&](const Tensor& values) {
    return at::silu(at::linear(values, ref(layer.weight), ref(layer.bias))) * mask(lengths, 30, dropout);
  };
  expect_agreement(
      [&](Pass& pass) {
        const auto body = [&](const Var& in) {
          return linear(pass, in, layer,
                        {.activation = Activation::kSwish, .packing = &packing, .dropout = dropout});
        };
        return pass.block(pass.block(pass.block(x, body), body), body);
      },
      step(step(step(ref(x)))), {.recomputed_blocks = 2});
}

CHECK_IN_EVERY_PRECISION(Layers);

}  // namespace
}  // namespace voxfit
