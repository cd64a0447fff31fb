#include "voxfit/ops/cpu/lanes.h"

#include <ATen/Version.h>

namespace voxfit::cpu {

VectorUnit vector_unit() {
  static const VectorUnit unit = [] {
    const std::string name = at::get_cpu_capability();
    if (name == "AVX512") return VectorUnit::kAvx512;
    return name == "AVX2" ? VectorUnit::kAvx2 : VectorUnit::kBaseline;
  }();
  return unit;
}

}  // namespace voxfit::cpu
