#include <ATen/ops/ones.h>
#include <gmock/gmock.h>

#include <iostream>

#include "support/device.h"
#include "voxfit/memory/card.h"

int main(int count, char** arguments) {
  testing::InitGoogleMock(&count, arguments);
  if (voxfit::test_device() == voxfit::Device::kCpu) return RUN_ALL_TESTS();
  if (!voxfit::card::why_unusable().empty()) {
    std::cerr << "VOXFIT_TEST_DEVICE is cuda, but " << voxfit::card::why_unusable() << ".\n";
    return 1;
  }
  // cuBLAS takes its workspaces at the first products, which would count against whichever test came first.
  const at::Tensor square = at::ones({64, 64}, at::kCUDA);
  square.mm(square);
  square[0].addmm(square, square);
  return RUN_ALL_TESTS();
}
