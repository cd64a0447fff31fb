#include "voxfit/ops/alignments.h"

#include <algorithm>

#include "voxfit/ops/launch.h"

namespace voxfit {
namespace {

std::vector<int64_t> state_counts(const std::vector<std::vector<int32_t>>& labels) {
  std::vector<int64_t> counts(labels.size());
  std::ranges::transform(labels, counts.begin(),
                         [](const auto& own) { return static_cast<int64_t>(own.size()) + 1; });
  return counts;
}

}  // namespace

Alignments::Alignments(Device device, Packing frames, const std::vector<std::vector<int32_t>>& labels)
    : frames_(std::move(frames)),
      states_(frames_.resized(state_counts(labels))),
      history_(std::make_shared<std::vector<int32_t>>()) {
  std::vector<int64_t> cell_offsets;
  for (int64_t sequence = 0; sequence < frames_.sequences(); ++sequence) {
    require(std::ranges::all_of(labels[sequence], [](int32_t label) { return label > kernels::kBlank; }),
            "a label is the blank, or negative");
    history_->push_back(kernels::kBlank);
    history_->insert(history_->end(), labels[sequence].begin(), labels[sequence].end());
    cell_offsets.push_back(cells_);
    cells_ += frames_.length(sequence) * states_.length(sequence);
  }
  device_history_ = upload(*history_, device);
  cell_offsets_ = upload(cell_offsets, device);
}

void Alignments::require_classes(int64_t classes) const {
  require(std::ranges::max(*history_) < classes, "label ", std::ranges::max(*history_), " is not one of ",
          classes, " classes");
}

kernels::Lattices Alignments::lattices() const {
  return {frames_.places(), frames_.offsets(), states_.offsets(), pointer<int64_t>(cell_offsets_),
          pointer<int32_t>(device_history_)};
}

Tensor Alignments::run_transducer_recursions(const Pass& pass, const Tensor& cells) const {
  Tensor losses = pass.empty({frames_.sequences(), 1});
  const Tensor betas = allocate_array<double>(cells_, pass.device);
  const Tensor arrivals = allocate_array<double>(3 * states_.rows(), pass.device);
  constexpr int64_t kCostOfACell = 50;
  launch(pass.device, frames_.sequences(), states_.longest(),
         kernels::TransducerRecursions{pointer<kernels::Cell>(cells), pointer<double>(betas),
                                       pointer<double>(arrivals), pointer(losses), lattices()},
         kCostOfACell * frames_.longest());
  return losses;
}

}  // namespace voxfit
