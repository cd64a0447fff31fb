#include "voxfit/ops/cpu/row_product.h"

#include "voxfit/ops/launch.h"

namespace voxfit::cpu {

void row_product(const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate) {
  constexpr int64_t kBytesAhead = 4096;
  with_types(c.type, a.type, [&]<class Out, class T>(Out, T) {
    vectorized([=] {
      const auto depth = static_cast<int>(a.columns);
      for (int64_t column = 0; column < c.columns; ++column) {
        const T* weights = b.as<T>() + column * b.column_stride;
        const auto read_ahead = [&](int k) {
          for (size_t at = 0; at < Lanes::kLanes * sizeof(T); at += kCacheLine)
            prefetch_line(reinterpret_cast<const std::byte*>(weights + k) + kBytesAhead + at);
        };
        for (int64_t r = 0; r < c.rows; ++r) {
          const T* row = a.as<T>() + r * a.row_stride;
          const float sum = Lanes{}.sum(
              depth, [&](int k) { return kernels::load(row[k]) * kernels::load(weights[k]); }, read_ahead);
          Out& out = c.as<Out>()[r * c.row_stride + column];
          kernels::store(out, accumulate ? kernels::load(out) + sum : sum);
        }
      }
    });
  });
}

}  // namespace voxfit::cpu
