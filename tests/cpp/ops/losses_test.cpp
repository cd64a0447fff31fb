#include <ATen/ops/ctc_loss.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "ops/reference.h"
#include "support/op_check.h"
#include "voxfit/ops/decoding.h"
#include "voxfit/ops/sequence_losses.h"

namespace voxfit {
namespace {

using kernels::Activation;

constexpr int64_t kClasses = 11;
constexpr int64_t kWidth = 19;

class Losses : public OpCheck {
 protected:
  // No labels, one frame, more labels than frames, repeats, and a lattice whose corners are skipped.
  Losses() {
    for (const int64_t count : {0, 3, 9, 4, 40}) {
      labels.emplace_back();
      for (int64_t u = 0; u < count; ++u)
        labels.back().push_back(
            static_cast<int32_t>(1 + Key{labels.size()}.at(u / 2 + u / 5).below(kClasses - 1)));
    }
    alignments.emplace(test_device(), pack(lengths), labels);
  }

  template <class Logits>
  Tensor expected_losses(const Var& frames, const Var& states, Logits logits) const {
    return reference::each_sequence(ref(frames), lengths, [&](int64_t index, const Tensor& own) {
      const Tensor own_states =
          ref(states).narrow(0, alignments->states().offset(index), alignments->states().length(index));
      return reference::transducer_loss(logits(own.unsqueeze(1), own_states.unsqueeze(0)), labels[index]);
    });
  }

  void check_joint(Activation activation, Strategy strategy) {
    const Affine output = parameters.linear("output", kWidth, kClasses);
    fill_parameters();
    const Var frames = input({alignments->frames().rows(), kWidth}, at::kFloat);
    const Var states = input({alignments->states().rows(), kWidth}, at::kFloat);
    const Tensor expected = expected_losses(frames, states, [&](const Tensor& f, const Tensor& g) {
      return at::linear(activation == Activation::kTanh ? (f + g).tanh() : (f + g).relu(), ref(output.weight),
                        ref(output.bias));
    });
    expect_agreement(
        [&](Pass& pass) { return transducer_loss(pass, frames, states, *alignments, output, activation); },
        expected, strategy);
  }

  // `spike` is added to class 1 of every third frame, and to class 2 of every other state.
  void check_additive(double spike, Strategy strategy) {
    const Parameter* weight = parameters.add("weight", {kClasses, 2 * kWidth}, {});
    fill_parameters();
    const auto spiked = [&](int64_t rows, int64_t every, int64_t column, int64_t label) {
      const Tensor values = random({rows, kWidth});
      values.select(1, 0).zero_().slice(0, 0, rows, every).fill_(spike);
      ref(weight).detach().select(1, column).zero_()[label].fill_(1);
      return input(values, type());
    };
    const Var frames = spiked(alignments->frames().rows(), 3, 0, 1);
    const Var states = spiked(alignments->states().rows(), 2, kWidth, 2);
    weight->value.copy_(ref(weight).detach());
    parameters.round_operands();
    const Tensor expected = expected_losses(frames, states, [&](const Tensor& f, const Tensor& g) {
      return at::linear(at::cat({f.expand({-1, g.size(1), -1}), g.expand({f.size(0), -1, -1})}, 2),
                        ref(weight));
    });
    expect_agreement(
        [&](Pass& pass) { return additive_transducer_loss(pass, frames, states, *alignments, *weight); },
        expected, strategy);
  }

  const std::vector<int64_t> lengths{5, 1, 4, 12, 130};
  std::vector<std::vector<int32_t>> labels;
  std::optional<Alignments> alignments;
};

TEST_P(Losses, TanhJointInOneTile) { check_joint(Activation::kTanh, {}); }
TEST_P(Losses, TanhJointInTilesThatCutFrames) { check_joint(Activation::kTanh, {.tile_bytes = 5000}); }
TEST_P(Losses, ReluJoint) { check_joint(Activation::kRelu, {.tile_bytes = 100000}); }
TEST_P(Losses, AdditiveJoint) { check_additive(1, {.tile_bytes = 5000}); }
TEST_P(Losses, AdditiveJointWhoseSumsUnderflow) { check_additive(100, {}); }

TEST_P(Losses, CtcMatchesPyTorchAndGivesZeroWhereNoPathExists) {
  const Affine output = parameters.linear("output", kWidth, kClasses);
  fill_parameters();
  const Var frames = input({alignments->frames().rows(), kWidth}, type());
  const Tensor expected =
      reference::each_sequence(ref(frames), lengths, [&](int64_t index, const Tensor& own) {
        const Tensor scores =
            at::linear(own, ref(output.weight), ref(output.bias)).log_softmax(-1).unsqueeze(1);
        return at::ctc_loss(scores, at::tensor(labels[index]).to(at::kLong), {lengths[index]},
                            {std::ssize(labels[index])}, 0, at::Reduction::None, true);
      });
  ASSERT_EQ(expected[1].item<double>(), 0);
  expect_agreement([&](Pass& pass) { return ctc_loss(pass, frames, *alignments, output); }, expected,
                   {.tile_bytes = 2000});
}

TEST_P(Losses, EqualLogitsGiveTheClosedForm) {
  const Affine output = parameters.linear("output", 8, 500);
  const Parameter* additive = parameters.add("additive", {500, 16}, {});
  fill_parameters(0);
  const Alignments lattice(test_device(), pack({400}), {std::vector<int32_t>(90, 7)});
  Pass pass(test_device(), type(), false);
  const double expected = 490 * std::log(500) - (std::lgamma(490) - std::lgamma(91) - std::lgamma(400));
  ASSERT_NEAR(expected, 2814.739294, 1e-6);
  const Var joint = transducer_loss(pass, input({400, 8}, at::kFloat), input({91, 8}, at::kFloat), lattice,
                                    output, Activation::kTanh);
  EXPECT_NEAR(joint.value.item<float>(), expected, 5e-4);  // two steps of a float this large
  EXPECT_NEAR(
      additive_transducer_loss(pass, input({400, 8}, type()), input({91, 8}, type()), lattice, *additive)
          .value.item<float>(),
      expected, 5e-4);
}

// warp-transducer's `small_test`. Hidden unit 3 t + u is 1 in cell (t, u) alone, so the weight's columns are
// the cells' logits, and its gradient is theirs.
TEST_P(Losses, ThePublishedVectorComesOut) {
  if (type() != at::kFloat) GTEST_SKIP() << "The published logits need fp32.";
  const Tensor logits = at::tensor({.1, .6, .1, .1, .1, .1, .1, .6, .1, .1, .1, .1, .2, .8, .1,
                                    .1, .6, .1, .1, .1, .1, .1, .2, .1, .1, .7, .1, .2, .1, .1});
  const Tensor published =
      at::tensor({-0.131167, -0.399927, 0.177031,  0.177031, 0.177031, -0.185728, 0.122471,  -0.181684,
                  0.122471,  0.122471,  -0.320912, 0.062691, 0.069285, 0.126245,  0.062691,  0.054561,
                  -0.218243, 0.054561,  0.054561,  0.054561, 0.120740, 0.120740,  -0.482958, 0.120740,
                  0.120740,  -0.692588, 0.168711,  0.186455, 0.168711, 0.168711});
  const Affine output = parameters.linear("output", 6, 5);
  fill_parameters(0);
  output.weight->value.copy_(logits.view({6, 5}).t());
  const Var frames = input(at::eye(2).repeat_interleave(3, 1), at::kFloat);
  const Var states = input(at::eye(3).repeat({1, 2}) - 1, at::kFloat);
  const Alignments lattice(test_device(), pack({2}), {{1, 2}});
  const Tensor loss = run(
      [&](Pass& pass) { return transducer_loss(pass, frames, states, lattice, output, Activation::kRelu); },
      at::tensor({1.0}));
  EXPECT_NEAR(loss.item<float>(), 4.495666, 2e-6);
  EXPECT_LT((on_host(output.weight->gradient).t().flatten() - published).abs().max().item<double>(), 2e-6);
}

TEST_P(Losses, BestClassesAreTheBlankAndThenTheTop) {
  const Affine output = parameters.linear("output", kWidth, 300);
  fill_parameters();
  const Var x = input({40, kWidth}, type());
  const Tensor scores =
      at::linear(ref(x), ref(output.weight), ref(output.bias)).narrow(1, 0, 250).log_softmax(-1);
  const auto [top, classes] = scores.narrow(1, 1, 249).topk(3);
  const std::vector<Choice> choices =
      best_classes(Pass(test_device(), type(), false, {.tile_bytes = 20000}), x.value, output, 250, 3);
  for (int64_t row = 0; row < 40; ++row) {
    EXPECT_NEAR(choices[4 * row].score, scores[row][0].item<double>(), 1e-4);
    for (int64_t rank = 0; rank < 3; ++rank) {
      EXPECT_EQ(choices[4 * row + 1 + rank].label, 1 + classes[row][rank].item<int64_t>());
      EXPECT_NEAR(choices[4 * row + 1 + rank].score, top[row][rank].item<double>(), 1e-4);
    }
  }
}

CHECK_IN_EVERY_PRECISION(Losses);

}  // namespace
}  // namespace voxfit
