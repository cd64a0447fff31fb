#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace voxfit {

// The fewest insertions, deletions and substitutions that turn one sequence into the other.
template <class Sequence>
int64_t edit_distance(const Sequence& from, const Sequence& to) {
  std::vector<int64_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const auto& item : from) {
    int64_t diagonal = row[0]++;
    for (size_t column = 1; column < row.size(); ++column) {
      const int64_t substituted = diagonal + (item == to[column - 1] ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({substituted, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace voxfit
