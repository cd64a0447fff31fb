#include "voxfit/ops/buffers.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/kernels/additive_joint.h"
#include "voxfit/ops/launch.h"
#include "voxfit/ops/sequence_losses.h"

namespace voxfit {
namespace {

using kernels::AdditiveTile;
using kernels::Cell;

// One of the two terms of the logits, with room for `capacity` of its rows.
class Term {
 public:
  Term(const Pass& pass, const Var& input, const Parameter& weight, int64_t first_column, int64_t capacity)
      : pass_(pass),
        input_(input),
        weight_(weight),
        first_column_(first_column),
        logits_(pass.empty({capacity, weight.shape[0]})),
        exponentials_(pass.empty(logits_.sizes())),
        maxima_(pass.empty({capacity})) {}

  void compute(int64_t first, int64_t count) {
    first_ = first;
    count_ = count;
    gemm(pass_.device, own_rows(input_.value), own_columns(weight_.operand).transposed(),
         Matrix(logits_).row_range(0, count));
    launch(pass_.device, count, width_of(logits_),
           kernels::ShiftedExponentials{pointer(logits_), pointer(exponentials_), pointer(maxima_),
                                        width_of(logits_)});
  }

  Matrix exponentials() const { return Matrix(exponentials_).row_range(0, count_); }
  kernels::AdditiveTerm pointers() const {
    return {pointer(logits_), pointer(exponentials_), pointer(maxima_)};
  }
  Tensor new_buffer() const { return pass_.empty(logits_.sizes()); }

  // From the gradient of the rows at hand. The logits are no longer needed, and lend their room.
  void backward(const Matrix& wide) const {
    const Matrix gradient = pass_.operand_type == at::kFloat
                                ? wide
                                : Matrix(logits_.data_ptr(), pass_.operand_type, wide.rows, wide.columns);
    if (gradient.type != wide.type) transfer(pass_.device, wide, gradient);
    if (learns(&weight_))
      gemm(pass_.device, gradient.transposed(), own_rows(input_.value), own_columns(weight_.gradient), true);
    gemm(pass_.device, gradient, own_columns(weight_.operand), own_rows(input_.gradient->sum()), true);
  }

 private:
  Matrix own_rows(const Matrix& all) const { return all.row_range(first_, count_); }
  Matrix own_columns(const Matrix& all) const { return all.column_range(first_column_, input_.width()); }

  const Pass& pass_;
  const Var& input_;
  const Parameter& weight_;
  int64_t first_column_;
  Tensor logits_, exponentials_, maxima_;
  int64_t first_ = 0, count_ = 0;
};

class AdditiveTransducerLoss {
 public:
  AdditiveTransducerLoss(const Pass& pass, Var frames, Var states, Alignments alignments,
                         const Parameter& weight)
      : pass_(pass),
        frames_(std::move(frames)),
        states_(std::move(states)),
        alignments_(std::move(alignments)),
        weight_(weight),
        classes_(static_cast<int>(weight.shape[0])),
        cells_(allocate_array<Cell>(alignments_.cells(), pass.device)) {}

  Tensor forward() const {
    {
      Scratch scratch = make_scratch();
      for_tiles(scratch, [&](const AdditiveTile& tile, const Matrix& sums) {
        launch(pass_.device, sums.rows, sums.columns, kernels::AdditiveScore{tile});
      });
    }
    return alignments_.run_transducer_recursions(pass_, cells_);
  }

  void operator()(const Tensor& weights) const {
    Scratch scratch = make_scratch();
    const Tensor frame_gradients = scratch.frames.new_buffer();
    const Tensor state_shares = scratch.states.new_buffer();
    const Tensor state_gradients = scratch.states.new_buffer();
    for_tiles(scratch, [&](const AdditiveTile& tile, const Matrix& ratios) {
      const Matrix frame_gradient = Matrix(frame_gradients).row_range(0, ratios.rows);
      const Matrix state_share = Matrix(state_shares).row_range(0, ratios.columns);
      const Matrix state_gradient = Matrix(state_gradients).row_range(0, ratios.columns);
      launch(pass_.device, ratios.rows, ratios.columns, kernels::AdditiveRatios{tile});
      gemm(pass_.device, ratios, scratch.states.exponentials(), frame_gradient);
      gemm(pass_.device, ratios.transposed(), scratch.frames.exponentials(), state_share);
      launch(pass_.device, ratios.rows, classes_,
             kernels::AdditiveGradient{tile, frame_gradient.as(), pointer(weights), false});
      launch(pass_.device, ratios.columns, classes_,
             kernels::AdditiveGradient{tile, state_share.as(), pointer(weights), true});
      transfer(pass_.device, state_share, state_gradient,
               {.accumulate = tile.first_frame > alignments_.frames().offset(tile.sequence)});
      scratch.frames.backward(frame_gradient);
      const bool last = tile.first_frame + tile.frame_count == alignments_.frames().offset(tile.sequence + 1);
      if (last || DryRun::active()) scratch.states.backward(state_gradient);
    });
  }

 private:
  struct Scratch {
    Term frames, states;
    Tensor sums;
  };

  Scratch make_scratch() const {
    const int64_t states = alignments_.states().longest();
    const int64_t frames = pass_.tile_rows(alignments_.frames().longest(), 4 * (3L * classes_));
    return {Term(pass_, frames_, weight_, 0, frames), Term(pass_, states_, weight_, frames_.width(), states),
            pass_.empty({frames, states})};
  }

  // Calls `body(tile, S)` for each tile of each utterance's frames.
  template <class Body>
  void for_tiles(Scratch& scratch, Body body) const {
    Pass::for_tiles(alignments_.frames().sequences(), 1, [&](int64_t sequence, int64_t /*count*/) {
      const int64_t states = alignments_.states().length(sequence);
      scratch.states.compute(alignments_.states().offset(sequence), states);
      Pass::for_tiles(alignments_.frames().length(sequence), scratch.sums.size(0),
                      [&](int64_t first, int64_t count) {
                        const int64_t first_frame = alignments_.frames().offset(sequence) + first;
                        scratch.frames.compute(first_frame, count);
                        const Matrix sums = Matrix(scratch.sums).shaped(count, states);
                        gemm(pass_.device, scratch.frames.exponentials(),
                             scratch.states.exponentials().transposed(), sums);
                        body(AdditiveTile{alignments_.lattices(), scratch.frames.pointers(),
                                          scratch.states.pointers(), sums.as(), pointer<Cell>(cells_),
                                          sequence, first_frame, static_cast<int>(count), classes_},
                             sums);
                      });
    });
  }

  const Pass& pass_;
  Var frames_, states_;
  Alignments alignments_;
  const Parameter& weight_;
  int classes_;
  Tensor cells_;
};

}  // namespace

Var additive_transducer_loss(Pass& pass, const Var& frames, const Var& states, const Alignments& alignments,
                             const Parameter& weight) {
  require(frames.rows() == alignments.frames().rows() && states.rows() == alignments.states().rows() &&
              frames.width() + states.width() == weight.shape[1],
          "the inputs do not suit ", weight.name);
  alignments.require_classes(weight.shape[0]);
  const AdditiveTransducerLoss op(pass, pass.with_gradient(frames), pass.with_gradient(states), alignments,
                                  weight);
  return pass.output(op.forward(), Uses(frames, states, &weight), op);
}

}  // namespace voxfit
