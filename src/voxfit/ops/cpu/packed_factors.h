#pragma once

// The layouts in which oneDNN's batch-reduce kernel takes the factors of a product. Their unit is a word of
// 32 bits: one value in fp32, or two neighbours along the shared side in bf16, which one instruction takes
// together. Without bf16 instructions, and for fp16, values are widened to fp32.

#include "voxfit/ops/matrix.h"

namespace voxfit::cpu {

using Word = uint32_t;

constexpr int64_t kPanelColumns = 64;
// The shared side is padded with zeros to a multiple of so many words, and the rows of a block likewise.
constexpr int64_t kDepthStep = 16;
constexpr int64_t kRowStep = 6;

bool has_bf16_instructions();

inline bool packs_in_pairs(Type type) { return type == at::kBFloat16 && has_bf16_instructions(); }

// The padded length in words of a shared side of `depth` values.
int64_t packed_depth(int64_t depth, Type type);

// b [K, N] becomes [N / kPanelColumns, packed depth, kPanelColumns], padded with zeros.
void pack_panels(const Matrix& b, Word* panels);

// a [M, K] becomes [M, packed depth], with `stride` between rows. It gets whole rows of zeros up to a
// multiple of kRowStep, and beyond that up to one of 16.
void pack_rows(const Matrix& a, Word* block, int64_t stride);

}  // namespace voxfit::cpu
