#include "voxfit/ops/margin_loss.h"

#include <algorithm>
#include <cmath>

#include "voxfit/ops/gemm.h"
#include "voxfit/ops/kernels/margin.h"
#include "voxfit/ops/launch.h"

namespace voxfit {

namespace {

// Rows scaled to a length of 1.
struct Directions {
  Directions(const Pass& own_pass, const Matrix& x)
      : pass(own_pass), units(pass.empty({x.rows, x.columns})), inverse_lengths(pass.empty({x.rows})) {
    launch(pass.device, x.rows, x.columns,
           kernels::UnitRows{x.as(), pointer(units), pointer(inverse_lengths), width_of(units)});
  }

  void backward(const Tensor& gradient, const Matrix& x_gradient) const {
    launch(pass.device, x_gradient.rows, x_gradient.columns,
           kernels::UnitRowsBackward{pointer(units), pointer(inverse_lengths), pointer(gradient),
                                     x_gradient.as(), width_of(units)});
  }

  const Pass& pass;
  Tensor units, inverse_lengths;
};

}  // namespace

Var margin_loss(Pass& pass, const Var& embeddings, const Parameter& classes,
                const std::vector<int32_t>& labels, float scale, float margin) {
  const int64_t examples = embeddings.rows();
  const int64_t class_count = classes.shape[0];
  require(embeddings.type() == at::kFloat && std::ssize(labels) == examples &&
              std::ranges::min(labels) >= 0 && std::ranges::max(labels) < class_count,
          "the embeddings or the labels do not suit ", classes.name);
  const Directions directions(pass, embeddings.value);
  // Calls `body(tile, its classes' directions, its cosines)`.
  const auto for_tiles = [=, &pass, &classes, device_labels = upload(labels, pass.device)](const auto& body) {
    const int64_t tile = pass.tile_rows(class_count, 4 * (examples + 2 * classes.shape[1]));
    Pass::for_tiles(class_count, tile, [&](int64_t first, int64_t count) {
      const Directions centres(pass, Matrix(classes.value).row_range(first, count));
      const Tensor cosines = pass.empty({examples, count});
      gemm(pass.device, directions.units, Matrix(centres.units).transposed(), cosines);
      body(kernels::CosineTile{pointer(cosines), pointer<int32_t>(device_labels), first,
                               static_cast<int>(count), scale, std::cos(margin), std::sin(margin)},
           centres, Matrix(cosines));
    });
  };
  const Tensor log_sums = pass.empty({examples});
  const Tensor losses = pass.zeros({examples, 1});
  for_tiles([&](const kernels::CosineTile& tile, const Directions& /*centres*/, const Matrix& /*cosines*/) {
    launch(pass.device, examples, tile.count,
           kernels::MarginScore{tile, pointer(log_sums), pointer(losses),
                                tile.first_class + tile.count == class_count});
  });
  return pass.output(
      losses, Uses(embeddings, &classes),
      [=, &pass, &classes, source = embeddings.gradient](const Tensor& weights) {
        const Tensor direction_gradient = pass.zeros(directions.units.sizes());
        for_tiles([&](const kernels::CosineTile& tile, const Directions& centres, const Matrix& gradient) {
          launch(pass.device, examples, tile.count,
                 kernels::MarginGradient{tile, pointer(log_sums), pointer(weights)});
          gemm(pass.device, gradient, centres.units, direction_gradient, true);
          if (!learns(&classes)) return;
          const Tensor centre_gradient = pass.empty(centres.units.sizes());
          gemm(pass.device, gradient.transposed(), directions.units, centre_gradient);
          centres.backward(centre_gradient, Matrix(classes.gradient).row_range(tile.first_class, tile.count));
        });
        if (source) directions.backward(direction_gradient, source->sum());
      });
}

}  // namespace voxfit
