#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "voxfit/base/random.h"

namespace voxfit {

// A label sequence that shares its beginning with those it grew from, so that extending and comparing take
// constant time however long the recording.
class Prefix {
 public:
  Prefix() = default;
  Prefix(const Prefix&) = default;
  Prefix(Prefix&&) = default;
  Prefix& operator=(Prefix other) noexcept {
    std::swap(last_, other.last_);
    std::swap(digest_, other.digest_);
    return *this;
  }
  ~Prefix() {  // in a loop: a long chain of destructors would overflow the stack
    while (last_ && last_.use_count() == 1) last_ = std::shared_ptr<const Node>(last_->before);
  }

  Prefix extended(int32_t label) const {
    Prefix longer;
    longer.last_ = std::make_shared<const Node>(Node{last_, label});
    longer.digest_ = digest_.at(label);
    return longer;
  }

  int32_t last() const { return last_ ? last_->label : -1; }
  bool operator==(const Prefix& other) const { return digest_.bits == other.digest_.bits; }

  std::vector<int32_t> labels() const {
    std::vector<int32_t> all;
    for (const Node* node = last_.get(); node != nullptr; node = node->before.get())
      all.push_back(node->label);
    std::ranges::reverse(all);
    return all;
  }

 private:
  struct Node {
    std::shared_ptr<const Node> before;
    int32_t label;
  };
  std::shared_ptr<const Node> last_;
  Key digest_;
};

// A search drops whatever is this many nats behind its best.
inline constexpr double kSearchMargin = 12;

// Sorts by `score`, best first, and keeps at most `beam` of them. There is at least one.
template <class Hypothesis, class Score>
void keep_best(std::vector<Hypothesis>& hypotheses, int beam, Score score) {
  std::ranges::stable_sort(hypotheses, std::greater(), score);
  while (std::ssize(hypotheses) > beam ||
         std::invoke(score, hypotheses.back()) < std::invoke(score, hypotheses.front()) - kSearchMargin) {
    hypotheses.pop_back();
  }
}

}  // namespace voxfit
