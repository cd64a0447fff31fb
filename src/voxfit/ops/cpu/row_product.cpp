#include "voxfit/ops/cpu/row_product.h"

#include "voxfit/ops/launch.h"

namespace voxfit::cpu {

void row_product(const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate) {
  constexpr int64_t kCacheLine = 64;
  constexpr int64_t kBytesAhead = 4096;
  with_types(c.type, a.type, [&]<class Out, class T>(Out, T) {
    vectorized([=] {
      const auto depth = static_cast<int>(a.columns);
      for (int64_t column = 0; column < c.columns; ++column) {
        const T* weights = b.as<T>() + column * b.column_stride;
        for (int64_t at = 0; at < depth; at += kCacheLine / sizeof(T))
          __builtin_prefetch(weights + at + kBytesAhead / sizeof(T), 0, 2);
        for (int64_t r = 0; r < c.rows; ++r) {
          const T* row = a.as<T>() + r * a.row_stride;
          const float sum =
              Lanes{}.sum(depth, [&](int k) { return kernels::load(row[k]) * kernels::load(weights[k]); });
          Out& out = c.as<Out>()[r * c.row_stride + column];
          kernels::store(out, accumulate ? kernels::load(out) + sum : sum);
        }
      }
    });
  });
}

}  // namespace voxfit::cpu
