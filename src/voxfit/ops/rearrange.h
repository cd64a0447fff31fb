#pragma once

#include "voxfit/ops/pass.h"

namespace voxfit {

// Picking and joining rows and columns.

// The rows `ids` of `table`, in `type`.
Var embed(Pass& pass, const Parameter& table, const std::vector<int32_t>& ids, Type type);

// The rows `ids` of x, which is in fp32.
Var pick_rows(Pass& pass, const Var& x, const std::vector<int32_t>& ids);

// x, in fp32, with row rows[i] replaced by row i of `others`. No row is listed twice.
Var replace_rows(Pass& pass, const Var& x, const std::vector<int32_t>& rows, const Var& others);

Var pick_columns(Pass& pass, const Var& x, int64_t first, int64_t count);

// Side by side. All have one type.
Var join_columns(Pass& pass, const std::vector<Var>& parts);

}  // namespace voxfit
