#include "voxfit/ops/cpu/panel_product.h"

#include <gtest/gtest.h>

#include <vector>

namespace voxfit::cpu {
namespace {

// Each small term is below half of the large one's last place.
TEST(PanelProduct, KeepsManySmallTermsBesideALargeOne) {
  constexpr int64_t kDepth = 50000;
  std::vector<float> terms(kDepth, 1e-4F);
  std::vector<float> ones(kDepth, 1);
  terms[0] = 4096;
  float sum = 0;
  panel_product({terms.data(), at::kFloat, 1, kDepth}, {ones.data(), at::kFloat, kDepth, 1},
                {&sum, at::kFloat, 1, 1}, false);
  EXPECT_NEAR(sum, 4101, 0.1);
}

}  // namespace
}  // namespace voxfit::cpu
