#include "voxfit/ops/convolution.h"

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/kernels/convolution.h"
#include "voxfit/ops/launch.h"
#include "voxfit/ops/linear.h"

namespace voxfit {
namespace {

constexpr int kWindowCells = 9;

class HalvingConvolution {
 public:
  HalvingConvolution(const Pass& pass, Var x, Packing packing, Packing out_packing, Affine layer)
      : pass_(pass),
        x_(std::move(x)),
        packing_(std::move(packing)),
        out_packing_(std::move(out_packing)),
        layer_(layer),
        channels_(static_cast<int>(layer.weight->shape[1] / kWindowCells)),
        bins_(width_of(x_.value) / channels_),
        out_bins_(static_cast<int>(halved(bins_))),
        out_(pass.empty({out_packing_.rows(), out_bins_ * layer.weight->shape[0]}, pass.operand_type)) {
    require(x_.rows() == packing_.rows() && x_.value.scalar_type() == pass.operand_type,
            "the input does not suit ", layer.weight->name);
  }

  Tensor forward() const {
    for_patches([&](const kernels::HalvingWindow& window, const Matrix& patches) {
      const Matrix out = by_bin(out_, window);
      gemm(pass_.device, patches, Matrix(layer_.weight->operand).transposed(), out);
      add_bias(pass_, out, *layer_.bias, Activation::kRelu);
    });
    return out_;
  }

  void operator()(const Tensor& out_gradient) const {
    const Tensor in_gradient = x_.gradient ? x_.gradient->sum() : Tensor();
    for_patches([&](const kernels::HalvingWindow& window, const Matrix& patches) {
      const Matrix gradient = by_bin(out_gradient, window);
      undo_bias(pass_, gradient, by_bin(out_, window), *layer_.bias, Activation::kRelu);
      add_weight_gradient(pass_, *layer_.weight, gradient, patches);
      if (!in_gradient.defined()) return;
      gemm(pass_.device, gradient, layer_.weight->operand, patches);
      const int64_t first = std::max<int64_t>(centre_row(window.tile.begin) - 1, 0);
      const int64_t end = std::min(centre_row(window.tile.end - 1) + 2, packing_.rows());
      with_type(patches.type, [&]<class T>(T) {
        launch(pass_.device, end - first, x_.width(),
               kernels::FoldPatches<T>{patches.as<T>(), pointer<T>(in_gradient), first, window});
      });
    });
  }

 private:
  int64_t centre_row(int64_t out_row) const {
    const int64_t sequence = out_packing_.sequence_of(out_row);
    return packing_.offset(sequence) + 2 * (out_row - out_packing_.offset(sequence));
  }

  Matrix by_bin(const Matrix& rows, const kernels::HalvingWindow& window) const {
    const int64_t count = window.tile.end - window.tile.begin;
    return rows.row_range(window.tile.begin, count).shaped(count * out_bins_, rows.columns / out_bins_);
  }

  template <class Body>
  void for_patches(Body body) const {
    const int64_t patch = int64_t{kWindowCells} * channels_;
    const int64_t tile = pass_.tile_rows(
        out_packing_.rows(), (out_bins_ * patch + out_.size(1)) * static_cast<int64_t>(out_.element_size()));
    const Tensor patches = pass_.empty({tile * out_bins_, patch}, pass_.operand_type);
    Pass::for_tiles(out_packing_.rows(), tile, [&](int64_t first, int64_t count) {
      const kernels::HalvingWindow window{packing_.places(),
                                          out_packing_.places(),
                                          packing_.offsets(),
                                          out_packing_.offsets(),
                                          bins_,
                                          out_bins_,
                                          channels_,
                                          {first, first + count}};
      with_type(pass_.operand_type, [&]<class T>(T) {
        launch(pass_.device, 3 * count, out_bins_ * patch / 3,
               kernels::UnfoldPatches<T>{pointer<T>(x_.value), pointer<T>(patches), window});
      });
      body(window, Matrix(patches).row_range(0, count * out_bins_));
    });
  }

  const Pass& pass_;
  Var x_;
  Packing packing_, out_packing_;
  Affine layer_;
  int channels_, bins_, out_bins_;
  Tensor out_;
};

}  // namespace

Packing halved(const Packing& packing) {
  std::vector<int64_t> lengths(packing.sequences());
  for (int64_t sequence = 0; sequence < packing.sequences(); ++sequence)
    lengths[sequence] = halved(packing.length(sequence));
  return packing.resized(lengths);
}

Var halving_convolution(Pass& pass, const Var& x, const Packing& packing, const Packing& out_packing,
                        Affine layer) {
  const HalvingConvolution op(pass, x, packing, out_packing, layer);
  return pass.output(op.forward(), Uses(x, layer), op);
}

}  // namespace voxfit
