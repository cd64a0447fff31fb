#include "voxfit/ops/lstm.h"

#include <algorithm>
#include <numeric>

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/kernels/lstm.h"
#include "voxfit/ops/launch.h"
#include "voxfit/ops/linear.h"

namespace voxfit {
namespace {

constexpr int64_t kGates = 4;

class Lstm {
 public:
  Lstm(const Pass& pass, Var x, Packing packing, const LstmLayer& layer)
      : pass_(pass),
        x_(std::move(x)),
        packing_(std::move(packing)),
        layer_(layer),
        width_(layer.width()),
        directions_(layer.directions()),
        longest_first_(packing_.sequences()),
        gates_(pass.empty({x_.rows(), directions_ * kGates * width_}, pass.operand_type)),
        cells_(pass.empty({x_.rows(), directions_ * width_})),
        out_(pass.empty(cells_.sizes(), pass.operand_type)) {
    std::iota(longest_first_.begin(), longest_first_.end(), 0);
    std::ranges::stable_sort(longest_first_, std::greater(),
                             [&](int32_t sequence) { return packing_.length(sequence); });
    device_order_ = upload(longest_first_, pass.device);
  }

  Tensor forward() const {
    gemm(pass_.device, x_.value, Matrix(layer_.input.weight->operand).transposed(), gates_);
    const RepeatedProduct recurrence(pass_.device, layer_.hidden.weight->operand, directions_, true);
    const Tensor recurrent = zero_slots(kGates * width_, at::kFloat);
    const Tensor cell_state = zero_slots(width_, at::kFloat);
    const Tensor hidden_state = zero_slots(width_, pass_.operand_type);
    for (int step = 0; step < steps(); ++step) {
      const kernels::LstmSweep sweep = sweep_at(step);
      if (step > 0) recurrence.multiply(hidden_state, recurrent, sweep.running);
      with_type(pass_.operand_type, [&]<class T>(T) {
        launch(pass_.device, directions_ * sweep.running, width_,
               kernels::LstmCell<T>{pointer<T>(gates_), pointer(recurrent), pointer(layer_.input.bias->value),
                                    pointer(layer_.hidden.bias->value), pointer(cells_), pointer<T>(out_),
                                    pointer(cell_state), pointer<T>(hidden_state), sweep},
               kValuesPerUnit);
      });
    }
    return out_;
  }

  void operator()(const Tensor& gradient) {
    sweep_back(gradient);
    cells_.reset();
    out_.reset();
    for (int64_t direction = 0; direction < directions_ && learns(layer_.hidden.weight); ++direction) {
      const int64_t sums = kGates * width_;
      gemm(pass_.device, Matrix(gates_).column_range(direction * sums, sums).transposed(),
           Matrix(gradient).column_range(direction * width_, width_),
           Matrix(layer_.hidden.weight->gradient).row_range(direction * sums, sums), true);
    }
    const Tensor bias_gradient = pass_.zeros({1, gates_.size(1)});
    add_column_sums(pass_.device, gates_, bias_gradient);
    add_chunks(pass_.device, bias_gradient, layer_.input.bias->gradient);
    add_chunks(pass_.device, bias_gradient, layer_.hidden.bias->gradient);
    product_backward(pass_, x_, *layer_.input.weight, gates_);
  }

 private:
  static constexpr int64_t kValuesPerUnit = 10;

  void sweep_back(const Tensor& gradient) const {
    const RepeatedProduct recurrence(pass_.device, layer_.hidden.weight->operand, directions_, false);
    const Tensor step_gradient = zero_slots(kGates * width_, pass_.operand_type);
    const Tensor cell_gradient = zero_slots(width_, at::kFloat);
    const Tensor hidden_gradient = zero_slots(width_, at::kFloat);
    for (int step = steps() - 1; step >= 0; --step) {
      const kernels::LstmSweep sweep = sweep_at(step);
      with_type(pass_.operand_type, [&]<class T>(T) {
        launch(pass_.device, directions_ * sweep.running, width_,
               kernels::LstmCellBackward<T>{pointer<T>(gates_), pointer<T>(gradient), pointer(cells_),
                                            pointer<T>(out_), pointer(hidden_gradient),
                                            pointer(cell_gradient), pointer<T>(step_gradient), sweep},
               kValuesPerUnit);
      });
      if (step > 0) recurrence.multiply(step_gradient, hidden_gradient, sweep.running);
    }
  }

  // A step allocates nothing, so a dry run takes none.
  int steps() const { return DryRun::active() ? 0 : static_cast<int>(packing_.longest()); }

  Tensor zero_slots(int64_t width, Type type) const {
    return pass_.zeros({directions_, packing_.sequences(), width}, type);
  }

  kernels::LstmSweep sweep_at(int step) const {
    const auto ended = std::ranges::partition_point(
        longest_first_, [&](int32_t sequence) { return packing_.length(sequence) > step; });
    return {packing_.offsets(),
            pointer<int32_t>(device_order_),
            static_cast<int>(packing_.sequences()),
            static_cast<int>(ended - longest_first_.begin()),
            static_cast<int>(directions_),
            static_cast<int>(width_),
            step};
  }

  const Pass& pass_;
  Var x_;
  Packing packing_;
  LstmLayer layer_;
  int64_t width_, directions_;
  std::vector<int32_t> longest_first_;
  Tensor gates_, cells_, out_, device_order_;
};

}  // namespace

Var lstm(Pass& pass, const Var& x, const Packing& packing, const LstmLayer& layer) {
  require(x.rows() == packing.rows(), "the input does not suit ", layer.input.weight->name);
  const Lstm op(pass, x, packing, layer);
  return pass.output(op.forward(), Uses(x, layer.input, layer.hidden), op);
}

Tensor lstm_advance(const Pass& pass, const Tensor& x, const LstmLayer& layer, const Matrix& state) {
  const int64_t width = layer.width();
  Tensor hidden = pass.empty({state.rows, width}, pass.operand_type);
  const Tensor sums = pass.empty({state.rows, kGates * width});
  transfer(pass.device, state.column_range(0, width), hidden);
  gemm(pass.device, x, Matrix(layer.input.weight->operand).transposed(), sums);
  gemm(pass.device, hidden, Matrix(layer.hidden.weight->operand).transposed(), sums, true);
  launch(
      pass.device, state.rows, width,
      kernels::LstmAdvance{pointer(sums), pointer(layer.input.bias->value), pointer(layer.hidden.bias->value),
                           state.as(), state.row_stride, static_cast<int>(width)});
  transfer(pass.device, state.column_range(0, width), hidden);
  return hidden;
}

}  // namespace voxfit
