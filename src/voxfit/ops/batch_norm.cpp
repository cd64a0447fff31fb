#include "voxfit/ops/kernels/batch_norm.h"

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/launch.h"
#include "voxfit/ops/norm.h"

namespace voxfit {

namespace {

class BatchNormalization {
 public:
  BatchNormalization(const Pass& pass, Var x, const BatchNorm& norm, int64_t examples)
      : pass_(pass),
        x_(std::move(x)),
        norm_(norm),
        examples_(static_cast<float>(examples)),
        width_(width_of(x_.value)),
        chunks_(ceil_div(x_.rows(), kernels::kChunkRows)),
        own_statistics_(pass.training && learns(norm.mean) && x_.rows() > 1),
        mean_(own_statistics_ ? pass.empty({width_}) : norm.mean->value),
        variance_(own_statistics_ ? pass.empty({width_}) : norm.variance->value),
        inverse_deviation_(pass.empty({width_})) {}

  Tensor forward() const {
    Tensor out = pass_.empty(x_.value.sizes(), x_.type());
    const Tensor partials = own_statistics_ ? pass_.empty({chunks_, 2, width_}) : Tensor();
    with_type(x_.type(), [&]<class T>(T) {
      launch(pass_.device, own_statistics_ ? chunks_ : 0, width_,
             kernels::ChunkMoments<T>{pointer<T>(x_.value), pointer(partials), x_.rows(), width_},
             kernels::kChunkRows);
      launch(pass_.device, ceil_div(width_, kernels::kFlatRow), kernels::kFlatRow,
             kernels::JoinMoments{pointer(partials), pointer(mean_), pointer(variance_),
                                  pointer(inverse_deviation_), x_.rows(), width_, norm_.epsilon},
             own_statistics_ ? chunks_ : 1);
      launch(pass_.device, x_.rows(), width_,
             kernels::BatchNormForward<T>{normalized<T>(), pointer(norm_.bias->value), pointer<T>(out)});
    });
    return out;
  }

  void operator()(Tensor gradient) const {
    const auto rows = static_cast<float>(x_.rows());
    const Tensor partials = pass_.empty({chunks_, 2, width_});
    const Tensor sums = pass_.zeros({2, width_});
    with_type(x_.type(), [&]<class T>(T) {
      launch(pass_.device, chunks_, width_,
             kernels::BatchNormSums<T>{normalized<T>(), pointer<T>(gradient), pointer(partials), x_.rows()},
             kernels::kChunkRows);
      add_chunks(pass_.device, partials, sums);
      launch(pass_.device, x_.gradient ? x_.rows() : 0, width_,
             kernels::BatchNormBackward<T>{normalized<T>(), pointer<T>(gradient), pointer(sums),
                                           pointer(variance_), own_statistics_ ? 1 / rows : 0});
    });
    const auto add = [&](const Parameter* to, const Matrix& values, float scale) {
      if (learns(to)) transfer(pass_.device, values, to->gradient, {.accumulate = true, .scale = scale});
    };
    add(norm_.bias, Matrix(sums).row_range(0, 1), 1);
    add(norm_.weight, Matrix(sums).row_range(1, 1), 1);
    add(norm_.mean, mean_, examples_);
    add(norm_.variance, variance_, own_statistics_ ? examples_ * rows / (rows - 1) : examples_);
    if (x_.gradient) x_.gradient->add(std::move(gradient));
  }

 private:
  template <class T>
  kernels::NormalizedColumns<T> normalized() const {
    return {pointer<T>(x_.value), pointer(mean_), pointer(inverse_deviation_), pointer(norm_.weight->value),
            width_};
  }

  const Pass& pass_;
  Var x_;
  BatchNorm norm_;
  float examples_;
  int width_;
  int64_t chunks_;
  bool own_statistics_;
  Tensor mean_, variance_, inverse_deviation_;
};

}  // namespace

Var batch_norm(Pass& pass, const Var& x, const BatchNorm& norm, int64_t examples) {
  require(x.width() == norm.weight->shape[0], "the input does not suit ", norm.weight->name);
  const BatchNormalization op(pass, x, norm, examples);
  return pass.output(op.forward(), Uses(x, norm, norm.mean, norm.variance), op);
}

}  // namespace voxfit
