#pragma once

// Products on oneDNN's batch-reduce kernel, which multiplies a small block of rows by a panel of columns.
// Both are first copied into the layout that it wants. It generates and keeps code for each shape that it
// meets, so the copies are padded to a few fixed shapes. Without bf16 instructions, and for fp16, the copies
// are in fp32.

#include "voxfit/ops/matrix.h"

namespace voxfit::cpu {

constexpr int64_t kPanelColumns = 64;

bool has_bf16_instructions();

// As gemm().
void panel_product(const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate);

// Its parts, for factors of `type` whose shared side is `depth`. A row of the result holds one panel, or one
// thread's block of rows.
Tensor allocate_panels(int64_t count, int64_t depth, Type type);
Tensor allocate_row_blocks(int64_t depth, Type type);

void pack_panels(const Matrix& b, const Matrix& panels);

// On this thread: the `part`th of `parts` shares of c's columns.
void multiply_panels(const Matrix& a, const Matrix& panels, const Matrix& c, int64_t part, int64_t parts,
                     const Matrix& row_block, bool accumulate);

}  // namespace voxfit::cpu
