#pragma once

#include "voxfit/task/dataset.h"
#include "voxfit/task/own_model.h"

namespace voxfit {

// The host program's examples, of which only sizes and counts are known here. An example's `input` is its
// size as a share of the largest, in kLargestInput parts; its `target` is its count.
class OwnData final : public Dataset {
 public:
  static constexpr int64_t kLargestInput = 2048;

  // Throws an InputError if it has no examples, or one with a size or count that is not positive.
  OwnData(std::string name, const OwnModel::Examples& examples);

  std::string name() const override { return name_; }
  int64_t size() const override { return std::ssize(examples_.sizes); }
  uint64_t fingerprint() const override;
  std::vector<Fault> faults() const override { return {}; }

  std::string where(int64_t example) const override;
  double seconds(int64_t /*example*/) const override { return 0; }
  double work(int64_t example) const override { return static_cast<double>(examples_.counts[example]); }
  WorkUnit work_unit() const override { return WorkUnit::kCounts; }
  double extent(int64_t example) const override { return examples_.sizes[example]; }
  int64_t host_bytes(int loader_threads) const override;

  ExampleSize size_of(int64_t example, std::optional<Key> /*key*/) const override {
    return largest_size(example);
  }
  ExampleSize largest_size(int64_t example) const override;

  std::vector<int32_t> load(const Example& /*example*/, std::span<float> /*input*/) const override {
    return {};
  }
  std::string source_of(int64_t example) const override { return where(example); }
  std::string reference(int64_t /*example*/) const override { return ""; }

 private:
  std::string name_;
  const OwnModel::Examples& examples_;
  double largest_ = 0;
};

}  // namespace voxfit
