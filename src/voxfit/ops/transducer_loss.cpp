#include "voxfit/ops/buffers.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/kernels/joint.h"
#include "voxfit/ops/launch.h"
#include "voxfit/ops/linear.h"
#include "voxfit/ops/sequence_losses.h"

namespace voxfit {
namespace {

using kernels::Band;
using kernels::BandTile;
using kernels::Cell;

class TransducerLoss {
 public:
  TransducerLoss(const Pass& pass, Var frames, Var states, Alignments alignments, Affine output,
                 kernels::Activation activation, const Tensor& cells)
      : pass_(pass),
        frames_(std::move(frames)),
        states_(std::move(states)),
        alignments_(std::move(alignments)),
        output_(output),
        activation_(activation),
        width_(width_of(frames_.value)),
        classes_(static_cast<int>(output.weight->shape[0])),
        cells_(cells.defined() ? cells : allocate_array<Cell>(alignments_.cells(), pass.device)) {}

  Tensor forward() const {
    const std::vector<Band> bands = whole_bands();
    for_logits(bands, upload(bands, pass_.device), tile_rows(),
               [&](const BandTile& tile, const Matrix& /*hidden*/, const Matrix& logits) {
                 launch(pass_.device, logits.rows, classes_,
                        kernels::JointScore{logits.as(), pointer(output_.bias->value), pointer<Cell>(cells_),
                                            tile, classes_});
               });
    return alignments_.run_transducer_recursions(pass_, cells_);
  }

  void operator()(const Tensor& weights) const {
    const int64_t frame_count = frames_.rows();
    const Tensor device_bands = allocate_array<Band>(frame_count, pass_.device);
    const float rounding_error =
        pass_.operand_type == at::kFloat ? 0x1p-24F : 0x1p-16F;  // bf16 itself rounds at 2^-9
    launch(pass_.device, ceil_div(frame_count, kernels::kChunkRows), kernels::kChunkRows,
           kernels::FindBands{pointer<Cell>(cells_), pointer<Band>(device_bands), alignments_.lattices(),
                              frame_count, rounding_error},
           alignments_.states().longest());
    const std::vector<Band> bands = DryRun::active() ? whole_bands() : download<Band>(device_bands);

    const Tensor frame_gradient = frames_.gradient->sum();
    const Tensor state_gradient = states_.gradient->sum();
    const int64_t rows = tile_rows();
    const Tensor narrow_gradients =
        pass_.operand_type == at::kFloat ? Tensor() : pass_.empty({rows, classes_}, pass_.operand_type);
    const Tensor hidden_gradients = pass_.empty({rows, width_}, pass_.operand_type);
    for_logits(
        bands, device_bands, rows, [&](const BandTile& tile, const Matrix& hidden, const Matrix& logits) {
          const Matrix gradient =
              narrow_gradients.defined() ? Matrix(narrow_gradients).row_range(0, logits.rows) : logits;
          const Matrix hidden_gradient = Matrix(hidden_gradients).row_range(0, logits.rows);
          const Packing& states = alignments_.states();
          const int64_t first_state = states.offset(alignments_.frames().sequence_of(tile.frames.begin));
          const int64_t state_count =
              states.offset(alignments_.frames().sequence_of(tile.frames.end - 1) + 1) - first_state;
          const int64_t tile_frames = tile.frames.end - tile.frames.begin;
          with_type(pass_.operand_type, [&]<class T>(T) {
            launch(pass_.device, logits.rows, classes_,
                   kernels::JointLogitGradient<T>{logits.as(), pointer(output_.bias->value), pointer(weights),
                                                  pointer<Cell>(cells_), gradient.as<T>(), tile, classes_});
            add_column_sums(pass_.device, gradient, output_.bias->gradient);
            add_weight_gradient(pass_, *output_.weight, gradient, hidden);
            gemm(pass_.device, gradient, output_.weight->operand, hidden_gradient);
            launch(pass_.device, tile_frames, width_,
                   kernels::JointFrameGradient<T>{hidden.as<T>(), hidden_gradient.as<T>(),
                                                  pointer(frame_gradient), tile, width_, activation_},
                   ceil_div(logits.rows, tile_frames));
            launch(pass_.device, state_count, width_,
                   kernels::JointStateGradient<T>{hidden_gradient.as<T>(), states.places(),
                                                  pointer(state_gradient), tile, first_state, width_},
                   ceil_div(logits.rows, state_count));
          });
        });
  }

 private:
  int64_t tile_rows() const {
    const auto narrow = static_cast<int64_t>(c10::elementSize(pass_.operand_type));
    return pass_.tile_rows(alignments_.cells(),
                           2 * narrow * width_ + (narrow == 4 ? 4 : 4 + narrow) * classes_);
  }

  std::vector<Band> whole_bands() const {
    std::vector<Band> bands;
    for (int64_t sequence = 0; sequence < alignments_.frames().sequences(); ++sequence) {
      bands.insert(bands.end(), alignments_.frames().length(sequence),
                   {0, static_cast<int32_t>(alignments_.states().length(sequence))});
    }
    return bands;
  }

  // Calls `body(tile, hidden, logits)` for each tile of the bands' cells. The logits lack the bias.
  template <class Body>
  void for_logits(const std::vector<Band>& bands, const Tensor& device_bands, int64_t rows, Body body) const {
    std::vector<int64_t> starts(bands.size() + 1);
    for (size_t frame = 0; frame < bands.size(); ++frame)
      starts[frame + 1] = starts[frame] + bands[frame].count;
    const Tensor device_starts = upload(starts, pass_.device);
    const auto frame_of = [&](int64_t cell) {
      return kernels::range_holding(starts.data(), frames_.rows(), cell);
    };

    const Tensor hiddens = pass_.empty({rows, width_}, pass_.operand_type);
    const Tensor all_logits = pass_.empty({rows, classes_});
    Pass::for_tiles(starts.back(), rows, [&](int64_t first, int64_t count) {
      const BandTile tile{alignments_.lattices(),
                          pointer<Band>(device_bands),
                          pointer<int64_t>(device_starts),
                          {first, first + count},
                          {frame_of(first), frame_of(first + count - 1) + 1}};
      const Matrix hidden = Matrix(hiddens).row_range(0, count);
      const Matrix logits = Matrix(all_logits).row_range(0, count);
      with_type(hidden.type, [&]<class T>(T) {
        launch(pass_.device, count, width_,
               kernels::JointHidden<T>{pointer(frames_.value), pointer(states_.value), hidden.as<T>(), tile,
                                       width_, activation_});
      });
      gemm(pass_.device, hidden, Matrix(output_.weight->operand).transposed(), logits);
      body(tile, hidden, logits);
    });
  }

  const Pass& pass_;
  Var frames_, states_;
  Alignments alignments_;
  Affine output_;
  kernels::Activation activation_;
  int width_, classes_;
  Tensor cells_;
};

}  // namespace

Var transducer_loss(Pass& pass, const Var& frames, const Var& states, const Alignments& alignments,
                    Affine output, kernels::Activation activation, const KeptLattice& kept) {
  require(frames.rows() == alignments.frames().rows() && states.rows() == alignments.states().rows() &&
              frames.width() == states.width() && frames.value.scalar_type() == at::kFloat &&
              states.value.scalar_type() == at::kFloat,
          "the inputs do not suit ", output.weight->name);
  alignments.require_classes(output.weight->shape[0]);
  const TransducerLoss op(pass, pass.with_gradient(frames), pass.with_gradient(states), alignments, output,
                          activation, kept.cells);
  return pass.output(kept.known ? pass.zeros({alignments.frames().sequences(), 1}) : op.forward(),
                     Uses(frames, states, output), op);
}

}  // namespace voxfit
