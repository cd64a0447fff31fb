// The ops of Paraformer, GPT-2 and ECAPA-TDNN.

#include <ATen/ops/arange.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/conv1d.h>
#include <ATen/ops/conv_transpose1d.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/one_hot.h>
#include <ATen/ops/pad.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/where.h>

#include <numbers>

#include "ops/reference.h"
#include "support/op_check.h"
#include "voxfit/ops/attention.h"
#include "voxfit/ops/cross_entropy.h"
#include "voxfit/ops/elementwise.h"
#include "voxfit/ops/firing.h"
#include "voxfit/ops/linear.h"
#include "voxfit/ops/margin_loss.h"
#include "voxfit/ops/norm.h"
#include "voxfit/ops/pooling.h"
#include "voxfit/ops/rearrange.h"
#include "voxfit/ops/time_convolution.h"

namespace voxfit {
namespace {

using reference::each_sequence;

class ModelOps : public OpCheck {
 protected:
  Tensor affine(const Tensor& x, Affine layer) const {
    return at::linear(x, ref(layer.weight), ref(layer.bias));
  }

  // Each sequence's row, once for each of its positions.
  Tensor spread(const Tensor& rows_of_sequences) const {
    return rows_of_sequences.repeat_interleave(at::tensor(lengths), 0);
  }

  static Tensor indices(const std::vector<int32_t>& ids) { return at::tensor(ids).to(at::kLong); }

  void check_convolution(Taps taps) {
    const Affine layer = parameters.convolution("convolution", 11, 19, taps.count);
    fill_parameters();
    const Var x = input({rows, 11}, type());
    const Tensor weight = ref(layer.weight).view({19, taps.count, 11}).transpose(1, 2);
    const Tensor expected = each_sequence(ref(x), lengths, [&](int64_t /*index*/, const Tensor& own) {
      const Tensor padded = at::pad(own.t(), {-taps.shift(0), taps.shift(taps.count - 1)},
                                    taps.reflect ? "reflect" : "constant");
      const Tensor product = at::conv1d(padded, weight, {}, 1, at::IntArrayRef{0}, taps.dilation).t();
      // The op adds the bias to the rounded product, which decides the side of ReLU's kink.
      return (product + ref(layer.bias)) * (product.to(type()) + ref(layer.bias) > 0);
    });
    expect_agreement([&](Pass& pass) { return rectified_convolution(pass, x, packing, layer, taps); },
                     expected);
  }

  void check_pooling(bool attentive) {
    const Var x = input({rows, 300}, type());
    const Var logits = attentive ? input({rows, 300}, type()) : Var{};
    const Tensor expected = each_sequence(ref(x), lengths, [&](int64_t index, const Tensor& own) {
      const Tensor weights =
          (attentive ? ref(logits).narrow(0, packing.offset(index), own.size(0)) : own * 0).softmax(0);
      const Tensor mean = (weights * own).sum(0, true);
      return at::cat({mean, (weights * (own - mean).square()).sum(0, true).sqrt()}, 1);
    });
    expect_agreement([&](Pass& pass) { return pool_statistics(pass, x, packing, logits); }, expected);
  }

  // The op takes its gradient as it goes, for a loss that is the plain sum.
  void check_cross_entropy(float smoothing) {
    constexpr int64_t kClasses = 700;
    const Affine layer = parameters.linear("output", 23, kClasses);
    fill_parameters();
    const Var x = input({rows, 23}, type());
    std::vector<int32_t> labels(rows);
    for (int64_t row = 0; row < rows; ++row)
      labels[row] = row % 7 == 0 ? kNoLabel : static_cast<int32_t>(Key{}.at(row).below(kClasses));
    const Tensor hot = at::one_hot(indices(labels).clamp_min(0), kClasses).to(at::kDouble);
    const Tensor target = hot * (1 - smoothing) + (1 - hot) * smoothing / (kClasses - 1);
    const Tensor divergences =
        (target.xlogy(target) - target * affine(ref(x), layer).log_softmax(1)).sum(1, true) *
        indices(labels).ne(kNoLabel).unsqueeze(1);
    const Tensor expected = 3 * each_sequence(divergences, lengths, [](int64_t /*index*/, const Tensor& own) {
                              return own.sum(0, true);
                            });
    (expected.sum() / 2).backward();

    Pass pass(test_device(), type(), true, {.tile_bytes = 200 * kKiB});
    pass.loss_weight = 0.5F;
    EXPECT_LT(
        relative_error(cross_entropy(pass, x, packing, layer, labels, smoothing, 3).value, expected.detach()),
        tolerance());
    EXPECT_LT(relative_error(x.gradient->take(), ref(x).grad()), tolerance());
    EXPECT_LT(relative_error(layer.weight->gradient, ref(layer.weight).grad()), tolerance());
    EXPECT_LT(relative_error(layer.bias->gradient, ref(layer.bias).grad()), tolerance());
  }

  const std::vector<int64_t> lengths{37, 5, 150, 9, 14};
  const Packing packing = pack(lengths);
  const int64_t rows = packing.rows();
  const int64_t sequences = packing.sequences();
};

TEST_P(ModelOps, GeluAndALayerWithoutBias) {
  const Affine first = parameters.linear("first", 13, 70);
  const Affine second{parameters.add("second", {9, 70}, {})};
  fill_parameters();
  const Var x = input({rows, 13}, type());
  expect_agreement(
      [&](Pass& pass) {
        return linear(pass, linear(pass, x, first, {.activation = Activation::kGelu}), second,
                      {.in_fp32 = true});
      },
      at::linear(at::gelu(affine(ref(x), first), "tanh"), ref(second.weight)));
}

TEST_P(ModelOps, CrossAttentionToMemoriesOfOtherLengths) {
  const std::vector<int64_t> memory_lengths{3, 600, 1, 40, 14};
  const Packing memory_packing = pack(memory_lengths);
  const Var queries = input({rows, 24}, type());
  const Var memory = input({memory_packing.rows(), 48}, type());
  const Tensor expected = each_sequence(ref(queries), lengths, [&](int64_t index, const Tensor& own) {
    const Tensor parts = ref(memory)
                             .narrow(0, memory_packing.offset(index), memory_lengths[index])
                             .view({-1, 2, 2, 12})
                             .permute({1, 2, 0, 3});
    const Tensor weights =
        (own.view({-1, 2, 12}).transpose(0, 1).bmm(parts[0].transpose(1, 2)) / std::sqrt(12)).softmax(-1);
    return weights.bmm(parts[1]).transpose(0, 1).reshape({-1, 24});
  });
  expect_agreement(
      [&](Pass& pass) { return cross_attention(pass, queries, packing, memory, memory_packing, 2, {}); },
      expected);
}

TEST_P(ModelOps, AttendingToACacheIsTheLastRowOfCausalAttention) {
  const Tensor projected = on_device(random({50, 48}), type());
  Pass pass(test_device(), type(), false);
  const Tensor whole = attention(pass, {projected, nullptr}, pack({50}), {.heads = 2, .causal = true}).value;
  const Tensor cache = projected.narrow(1, 16, 32).contiguous().view({1, 50, 32});
  const Tensor found = attend_to_cache(pass, projected.narrow(0, 40, 1), cache,
                                       upload(std::vector<int32_t>{41}, pass.device), 2);
  EXPECT_LT(relative_error(found, on_host(whole)[40]), tolerance());
}

TEST_P(ModelOps, AMemoryBlockOnTheLastColumns) {
  const MemoryBlock block{parameters.add("memory", {11, 20}, {}), 7, {0.2F, Key{1}}, {0.3F, Key{2}}};
  fill_parameters();
  const Var residual = input({rows, 20}, at::kFloat);
  const Var x = input({rows, 60}, type());
  const Tensor remembered =
      each_sequence(ref(x).narrow(1, 40, 20), lengths, [&](int64_t /*index*/, const Tensor& own) {
        return own + at::conv1d(at::pad(own.t(), {7, 3}), ref(block.weight).t().unsqueeze(1), {}, 1,
                                at::IntArrayRef{0}, 1, 20)
                         .t();
      });
  expect_agreement(
      [&](Pass& pass) { return add_memory(pass, residual, x, packing, block); },
      ref(residual) + remembered * mask(lengths, 20, block.inside) * mask(lengths, 20, block.after));
}

TEST_P(ModelOps, AConvolutionOverZeros) { check_convolution({4, 1}); }
TEST_P(ModelOps, ADilatedConvolutionOverReflections) { check_convolution({3, 1, 4, true}); }

TEST_P(ModelOps, Upsampling) {
  const Affine layer = parameters.affine("upsampling", {3 * 7, 10}, 7, 10);
  fill_parameters();
  const Var x = input({rows, 10}, type());
  expect_agreement([&](Pass& pass) { return upsample(pass, x, layer); },
                   at::conv_transpose1d(ref(x).t(), ref(layer.weight).view({3, 7, 10}).permute({2, 1, 0}),
                                        ref(layer.bias), 3)
                       .t()
                       .contiguous());
}

TEST_P(ModelOps, RowsAndColumnsArePickedReplacedAndJoined) {
  const Var x = input({6, 9}, at::kFloat);
  const Var others = input({2, 9}, at::kFloat);
  const std::vector<int32_t> picked{5, 0, 5, 2, 3};
  const Tensor replaced = ref(x).index_select(0, indices(picked)).index_copy(0, indices({3, 1}), ref(others));
  expect_agreement(
      [&](Pass& pass) {
        const Var own = convert(pass, replace_rows(pass, pick_rows(pass, x, picked), {3, 1}, others), type());
        return join_columns(pass, {pick_columns(pass, own, 4, 3), apply_tanh(pass, own)});
      },
      at::cat({replaced.narrow(1, 4, 3), replaced.tanh()}, 1));
}

TEST_P(ModelOps, CrossEntropy) { check_cross_entropy(0); }
TEST_P(ModelOps, SmoothedCrossEntropy) { check_cross_entropy(0.1F); }

TEST_P(ModelOps, IntegrateAndFireGivesAsManyTokensAsAskedFor) {
  // With nearly as many tokens as frames, some frames weigh more than one.
  const std::vector<int64_t> counts{9, 5, 1, 8, 3};
  const Packing tokens = pack(counts);
  const Var frames = input({rows, 40}, at::kFloat);
  const Var logits = input({rows, 1}, at::kFloat);
  const Tensor weights = (ref(logits).sigmoid() * 0.5 - 0.1).relu();
  const Tensor expected = each_sequence(weights, lengths, [&](int64_t index, const Tensor& own) {
    const Tensor ends = (own.cumsum(0) * counts[index] / own.sum()).t();
    const Tensor held = (ends - at::arange(counts[index]).unsqueeze(1)).clamp(0, 1);
    return held.diff(1, 1, held.narrow(1, 0, 1) * 0)
        .mm(ref(frames).narrow(0, packing.offset(index), lengths[index]));
  });
  expect_agreement(
      [&](Pass& pass) {
        return integrate_and_fire(pass, frames, {logits, packing, {0.5F, 0.1F}}, tokens, true);
      },
      expected);
}

TEST_P(ModelOps, FramesWithoutAnyWeightAreSpreadEvenly) {
  const Var frames = input({6, 4}, at::kFloat);
  const Var logits = input(random({6, 1}) - 1000, at::kFloat);
  const Tensor fired =
      run([&](Pass& pass) { return integrate_and_fire(pass, frames, {logits, pack({6})}, pack({2}), true); },
          random({2, 4}));
  EXPECT_LT(relative_error(fired, ref(frames).detach().view({2, 3, 4}).mean(1)), 1e-5);
  EXPECT_TRUE(logits.gradient->take().isfinite().all().item<bool>());
}

TEST_P(ModelOps, CountLoss) {
  const std::vector<int64_t> counts{9, 5, 1, 8, 3};
  const Packing tokens = pack(counts);
  const Var logits = input({rows, 1}, at::kFloat);
  expect_agreement([&](Pass& pass) { return count_loss(pass, {logits, packing}, tokens); },
                   each_sequence(ref(logits).sigmoid(), lengths, [&](int64_t index, const Tensor& own) {
                     return (own.sum(0, true) - counts[index]).abs();
                   }));
}

TEST_P(ModelOps, SqueezeAndExcitation) {
  const Var residual = input({rows, 300}, type());
  const Var x = input({rows, 300}, type());
  const Tensor means =
      each_sequence(ref(x), lengths, [](int64_t /*index*/, const Tensor& own) { return own.mean(0, true); });
  expect_agreement(
      [&](Pass& pass) { return add_gated(pass, residual, x, packing, sequence_means(pass, x, packing)); },
      ref(residual) + ref(x) * spread(means.sigmoid()));
}

TEST_P(ModelOps, PlainStatistics) { check_pooling(false); }
TEST_P(ModelOps, AttentiveStatistics) { check_pooling(true); }

TEST_P(ModelOps, ALayerWithEachSequencesContext) {
  const Affine layer = parameters.linear("layer", 30, 17);
  fill_parameters();
  const Var x = input({rows, 10}, type());
  const Var context = input({sequences, 20}, type());
  expect_agreement([&](Pass& pass) { return rectified_with_context(pass, x, packing, context, layer); },
                   affine(at::cat({ref(x), spread(ref(context))}, 1), layer).relu());
}

TEST_P(ModelOps, BatchNormReportsItsStatisticsOnceEvenWhenRecomputed) {
  const BatchNorm norm = parameters.batch_norm("norm", 300);
  fill_parameters();
  const Var x = input(random({rows, 300}) * 2 + 5, type());
  const Tensor mean = ref(x).new_zeros({300});
  const Tensor variance = ref(x).new_zeros({300});
  const Tensor expected =
      at::batch_norm(ref(x), ref(norm.weight), ref(norm.bias), mean, variance, true, 1, 1e-5, false);
  ref(norm.mean).mutable_grad() = sequences * mean;
  ref(norm.variance).mutable_grad() = sequences * variance;
  expect_agreement(
      [&](Pass& pass) {
        return pass.block(x, [&](const Var& own) { return batch_norm(pass, own, norm, sequences); });
      },
      expected, {.recomputed_blocks = 1});
}

TEST_P(ModelOps, MarginLossOverManyTilesOfClasses) {
  constexpr int64_t kClasses = 500;
  const Parameter* classes = parameters.add("classes", {kClasses, 3}, {});
  fill_parameters();
  const Var embeddings = input({200, 3}, at::kFloat);
  std::vector<int32_t> labels(200);
  for (size_t row = 0; row < labels.size(); ++row)
    labels[row] = static_cast<int32_t>(Key{}.at(row).below(kClasses));
  const auto unit = [](const Tensor& own) { return own / own.norm(2, 1, true); };
  const Tensor cosines = unit(ref(embeddings)).mm(unit(ref(classes)).t());
  const Tensor places = indices(labels).unsqueeze(1);
  const Tensor own = cosines.gather(1, places);
  const Tensor past_pi = own.acos() + 0.5 > std::numbers::pi;
  ASSERT_TRUE(past_pi.any().item<bool>());
  const Tensor widened = at::where(past_pi, own - (1 - std::cos(0.5)), (own.acos() + 0.5).cos());
  expect_agreement([&](Pass& pass) { return margin_loss(pass, embeddings, *classes, labels, 32, 0.5F); },
                   -(32 * cosines.scatter(1, places, widened)).log_softmax(1).gather(1, places),
                   {.tile_bytes = 32 * kKiB});
}

TEST_P(ModelOps, MarginLossIsFiniteAtCosinesOfOne) {
  const Parameter* classes = parameters.add("classes", {3, 8}, {});
  fill_parameters();
  const Var embeddings = input(ref(classes).detach() * at::tensor({1.0, -1.0, 0.0}).unsqueeze(1), at::kFloat);
  const Tensor losses =
      run([&](Pass& pass) { return margin_loss(pass, embeddings, *classes, {0, 1, 2}, 32, 0.3F); },
          random({3, 1}));
  for (const Tensor& values : {losses, embeddings.gradient->take(), classes->gradient})
    EXPECT_TRUE(values.isfinite().all().item<bool>());
}

CHECK_IN_EVERY_PRECISION(ModelOps);

}  // namespace
}  // namespace voxfit
