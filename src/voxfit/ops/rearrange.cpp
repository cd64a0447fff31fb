#include "voxfit/ops/rearrange.h"

#include <algorithm>

#include "voxfit/ops/buffers.h"

namespace voxfit {

namespace {

Tensor rows_of(const Pass& pass, const Tensor& table, const std::vector<int32_t>& ids, Type type) {
  // A dry run tries sizes that no real example has.
  require(
      DryRun::active() || std::ranges::all_of(ids, [&](int32_t id) { return id >= 0 && id < table.size(0); }),
      "an id is outside a table of ", table.size(0), " rows");
  Tensor out = pass.empty({std::ssize(ids), table.size(1)}, type);
  transfer(pass.device, table, out, {.from_rows = upload(ids, pass.device)});
  return out;
}

}  // namespace

Var embed(Pass& pass, const Parameter& table, const std::vector<int32_t>& ids, Type type) {
  return pass.output(rows_of(pass, table.value, ids, type), Uses(&table),
                     [&pass, &table, ids](const Tensor& gradient) {
                       add_to_rows(pass.device, gradient, ids, table.gradient);
                     });
}

Var pick_rows(Pass& pass, const Var& x, const std::vector<int32_t>& ids) {
  return pass.output(rows_of(pass, x.value, ids, at::kFloat), Uses(x),
                     [&pass, ids, source = x.gradient](const Tensor& gradient) {
                       add_to_rows(pass.device, gradient, ids, source->sum());
                     });
}

Var replace_rows(Pass& pass, const Var& x, const std::vector<int32_t>& rows, const Var& others) {
  const Tensor listed = upload(rows, pass.device);
  const Tensor out = pass.empty(x.value.sizes());
  transfer(pass.device, x.value, out);
  transfer(pass.device, others.value, out, {.to_rows = listed});
  return pass.output(
      out, Uses(x, others), [&pass, listed, kept = x.gradient, put = others.gradient](Tensor gradient) {
        if (put) transfer(pass.device, gradient, put->sum(), {.accumulate = true, .from_rows = listed});
        transfer(pass.device, gradient, gradient, {.scale = 0, .from_rows = listed, .to_rows = listed});
        if (kept) kept->add(std::move(gradient));
      });
}

Var pick_columns(Pass& pass, const Var& x, int64_t first, int64_t count) {
  const Tensor out = pass.empty({x.rows(), count}, x.type());
  transfer(pass.device, Matrix(x.value).column_range(first, count), out);
  return pass.output(out, Uses(x), [&pass, first, count, source = x.gradient](const Tensor& gradient) {
    transfer(pass.device, gradient, Matrix(source->sum()).column_range(first, count), {.accumulate = true});
  });
}

Var join_columns(Pass& pass, const std::vector<Var>& parts) {
  struct Place {
    std::shared_ptr<Gradient> gradient;
    int64_t first;
  };
  std::vector<Place> places;
  Uses uses;
  int64_t width = 0;
  for (const Var& part : parts) {
    uses.add(part);
    if (part.gradient) places.push_back({part.gradient, width});
    width += part.width();
  }
  const Tensor out = pass.empty({parts.front().rows(), width}, parts.front().type());
  int64_t first = 0;
  for (const Var& part : parts) {
    transfer(pass.device, part.value, Matrix(out).column_range(first, part.width()));
    first += part.width();
  }
  return pass.output(out, uses, [&pass, places](const Tensor& gradient) {
    for (const Place& place : places) {
      const auto [tensor, accumulate] = place.gradient->target();
      transfer(pass.device, Matrix(gradient).column_range(place.first, tensor.size(1)), tensor,
               {.accumulate = accumulate});
    }
  });
}

}  // namespace voxfit
