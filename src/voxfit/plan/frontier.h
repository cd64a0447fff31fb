#pragma once

#include <map>

#include "voxfit/task/dataset.h"

namespace voxfit {

// The examples that no other is at least as large as on both sides. Whatever fits these fits all.
class Frontier {
 public:
  bool covers(ExampleSize size) const {
    const auto longer = by_input_.lower_bound(size.input);
    return longer != by_input_.end() && longer->second.size.target >= size.target;
  }

  void add(const Example& example) {
    if (covers(example.size)) return;
    const auto added = by_input_.insert_or_assign(example.size.input, example).first;
    while (added != by_input_.begin() && std::prev(added)->second.size.target <= example.size.target)
      by_input_.erase(std::prev(added));
  }

  // As inputs rise, targets fall.
  const std::map<int64_t, Example>& examples() const { return by_input_; }

 private:
  std::map<int64_t, Example> by_input_;
};

}  // namespace voxfit
