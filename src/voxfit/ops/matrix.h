#pragma once

#include <cstddef>

#include "voxfit/memory/ledger.h"

namespace voxfit {

// A strided view that owns nothing, and costs far less to make than a tensor's.
struct Matrix {
  std::byte* data;
  Type type;
  int64_t rows, columns;
  int64_t row_stride, column_stride = 1;

  // Of a contiguous tensor: its last dimension is the columns.
  Matrix(const Tensor& tensor)  // NOLINT(google-explicit-constructor)
      : Matrix(tensor.data_ptr(), tensor.scalar_type(), tensor.numel() / tensor.size(-1), tensor.size(-1)) {}

  Matrix(void* first, Type value_type, int64_t row_count, int64_t column_count)
      : data(static_cast<std::byte*>(first)),
        type(value_type),
        rows(row_count),
        columns(column_count),
        row_stride(column_count) {}

  template <class T = float>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }

  Matrix transposed() const {
    Matrix view = *this;
    std::swap(view.rows, view.columns);
    std::swap(view.row_stride, view.column_stride);
    return view;
  }

  Matrix row_range(int64_t first, int64_t count) const {
    Matrix view = *this;
    view.data += first * row_stride * static_cast<int64_t>(c10::elementSize(type));
    view.rows = count;
    return view;
  }

  Matrix column_range(int64_t first, int64_t count) const {
    return transposed().row_range(first, count).transposed();
  }

  // The leading values of contiguous memory, in another shape.
  Matrix shaped(int64_t row_count, int64_t column_count) const {
    return {data, type, row_count, column_count};
  }
};

}  // namespace voxfit
