// Runs the kernels of ../kernels on a GPU; see kernel.h there for what Lanes must do.

#include <algorithm>
#include <stdexcept>
#include <string>

#include "voxfit/ops/cuda/launch.h"
#include "voxfit/ops/kernels/additive_joint.h"
#include "voxfit/ops/kernels/basic.h"
#include "voxfit/ops/kernels/batch_norm.h"
#include "voxfit/ops/kernels/cached_attention.h"
#include "voxfit/ops/kernels/convolution.h"
#include "voxfit/ops/kernels/cross_entropy.h"
#include "voxfit/ops/kernels/ctc.h"
#include "voxfit/ops/kernels/firing.h"
#include "voxfit/ops/kernels/joint.h"
#include "voxfit/ops/kernels/linear.h"
#include "voxfit/ops/kernels/lstm.h"
#include "voxfit/ops/kernels/margin.h"
#include "voxfit/ops/kernels/norm.h"
#include "voxfit/ops/kernels/pooling.h"
#include "voxfit/ops/kernels/positions.h"
#include "voxfit/ops/kernels/time_convolution.h"
#include "voxfit/ops/kernels/update.h"

namespace voxfit::cuda {

using namespace kernels;

namespace {

constexpr int kWarpSize = 32;
constexpr int kBlockSize = 256;

template <Team kTeam>
struct Lanes {
  int lane;
  int count;

  template <class Body>
  __device__ void each(int n, Body body) const {
    for (int c = lane; c < n; c += count) body(c);
  }

  template <class Value, class Combine>
  __device__ float reduce(int n, Value value, float result, Combine combine) const {
    static_assert(kTeam == Team::kWarp);
#pragma unroll 4
    for (int c = lane; c < n; c += kWarpSize) result = combine(result, value(c));
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      result = combine(result, __shfl_xor_sync(~0U, result, distance));
    }
    return result;
  }

  template <class Value>
  __device__ float sum(int n, Value value) const {
    return reduce(n, value, 0.0F, [](float a, float b) { return a + b; });
  }

  template <class Value>
  __device__ float max(int n, Value value) const {
    return reduce(n, value, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
  }

  template <class Value>
  __device__ void add_columns(int64_t begin, int64_t end, int n, float* to, Value value) const {
    each(n, [&](int c) {
      float total = to[c];
#pragma unroll 8
      for (int64_t r = begin; r < end; ++r) total += value(r, c);
      to[c] = total;
    });
  }

  template <class Body>
  __device__ void once(Body body) const {
    if (lane == 0) body();
  }

  __device__ void sync() const {
    static_assert(kTeam != Team::kColumns);
    if constexpr (kTeam == Team::kWarp) {
      __syncwarp();
    } else {
      __syncthreads();
    }
  }
};

// A block holds blockDim.y rows, and a row's lanes lie along blockDim.x and gridDim.y.
template <class Kernel>
__global__ void __launch_bounds__(kBlockSize) run_rows(int64_t rows, Kernel kernel) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const Lanes<Kernel::kTeam> lanes{static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x),
                                   static_cast<int>(gridDim.y * blockDim.x)};
  if (row < rows) kernel(lanes, row);
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

}  // namespace

template <class Kernel>
void launch(int64_t rows, int64_t width, const Kernel& kernel, void* stream) {
  // With rows enough to fill the card, a thread takes several columns and so spreads the cost of finding its
  // row.
  constexpr int64_t kThreadsToFillCard = 1 << 18;
  const int64_t columns_each =
      Kernel::kTeam == Team::kColumns ? std::clamp<int64_t>(rows * width / kThreadsToFillCard, 1, 4) : 1;
  const int64_t wanted = Kernel::kTeam == Team::kWarp
                             ? kWarpSize
                             : round_up(ceil_div(std::max<int64_t>(width, 1), columns_each), kWarpSize);
  const auto across = static_cast<unsigned>(std::min<int64_t>(wanted, kBlockSize));
  const dim3 block(across, Kernel::kTeam == Team::kBlock ? 1 : kBlockSize / across);
  const dim3 grid(ceil_div(rows, block.y),
                  Kernel::kTeam == Team::kColumns ? std::min<int64_t>(ceil_div(wanted, across), 1024) : 1);
  run_rows<<<grid, block, 0, static_cast<cudaStream_t>(stream)>>>(rows, kernel);
  check(cudaGetLastError());
}

void zero(void* block, int64_t bytes, void* stream) {
  check(cudaMemsetAsync(block, 0, bytes, static_cast<cudaStream_t>(stream)));
}

#define KERNEL(...) template void launch(int64_t, int64_t, const __VA_ARGS__&, void*)
#define KERNEL_OF_EACH_TYPE(Name) \
  KERNEL(Name<float>);            \
  KERNEL(Name<Bf16>);             \
  KERNEL(Name<Fp16>)
#define KERNEL_OF_EACH_PAIR(Name) \
  KERNEL(Name<float, float>);     \
  KERNEL(Name<float, Bf16>);      \
  KERNEL(Name<float, Fp16>);      \
  KERNEL(Name<Bf16, Bf16>);       \
  KERNEL(Name<Fp16, Fp16>)

KERNEL(AddChunks);
KERNEL(AdditiveGradient);
KERNEL(AdditiveRatios);
KERNEL(AdditiveScore);
KERNEL(BestClasses);
KERNEL(BiasResidual);
KERNEL(CountLoss);
KERNEL(CtcRecursions);
KERNEL(CtcScore);
KERNEL(DropTwice);
KERNEL(FillUniform);
KERNEL(FindBands);
KERNEL(Integrate);
KERNEL(IntegrateBackward);
KERNEL(JoinMoments);
KERNEL(JointScore);
KERNEL(LstmAdvance);
KERNEL(MarginGradient);
KERNEL(MarginScore);
KERNEL(PlaceFrames);
KERNEL(PlaceFramesBackward);
KERNEL(PlaceRows);
KERNEL(RotaryTable);
KERNEL(ShiftedExponentials);
KERNEL(Sigmoid);
KERNEL(SinusoidTable);
KERNEL(SumSquares);
KERNEL(TransducerRecursions);
KERNEL(Transfer<Bf16, float>);
KERNEL(Transfer<Fp16, float>);
KERNEL(UnitRows);
KERNEL(UnitRowsBackward);
KERNEL_OF_EACH_PAIR(ProductGradient);
KERNEL_OF_EACH_PAIR(Transfer);
KERNEL_OF_EACH_TYPE(AdamUpdate);
KERNEL_OF_EACH_TYPE(AddToSequences);
KERNEL_OF_EACH_TYPE(AttendToCache);
KERNEL_OF_EACH_TYPE(BatchNormBackward);
KERNEL_OF_EACH_TYPE(BatchNormForward);
KERNEL_OF_EACH_TYPE(BatchNormSums);
KERNEL_OF_EACH_TYPE(BiasActivation);
KERNEL_OF_EACH_TYPE(ChunkMoments);
KERNEL_OF_EACH_TYPE(CrossEntropy);
KERNEL_OF_EACH_TYPE(CtcLogitGradient);
KERNEL_OF_EACH_TYPE(DepthwiseConvolution);
KERNEL_OF_EACH_TYPE(DepthwiseWeightGradient);
KERNEL_OF_EACH_TYPE(EmbeddingBackward);
KERNEL_OF_EACH_TYPE(FoldPatches);
KERNEL_OF_EACH_TYPE(FoldTaps);
KERNEL_OF_EACH_TYPE(Gate);
KERNEL_OF_EACH_TYPE(Glu);
KERNEL_OF_EACH_TYPE(GluBackward);
KERNEL_OF_EACH_TYPE(JointFrameGradient);
KERNEL_OF_EACH_TYPE(JointHidden);
KERNEL_OF_EACH_TYPE(JointHiddenOfPairs);
KERNEL_OF_EACH_TYPE(JointLogitGradient);
KERNEL_OF_EACH_TYPE(JointStateGradient);
KERNEL_OF_EACH_TYPE(LayerNorm);
KERNEL_OF_EACH_TYPE(LayerNormBackward);
KERNEL_OF_EACH_TYPE(LayerNormParameterGradient);
KERNEL_OF_EACH_TYPE(LstmCell);
KERNEL_OF_EACH_TYPE(LstmCellBackward);
KERNEL_OF_EACH_TYPE(MomentumUpdate);
KERNEL_OF_EACH_TYPE(PoolStatistics);
KERNEL_OF_EACH_TYPE(PoolStatisticsBackward);
KERNEL_OF_EACH_TYPE(Rotate);
KERNEL_OF_EACH_TYPE(SequenceSums);
KERNEL_OF_EACH_TYPE(SumChunks);
KERNEL_OF_EACH_TYPE(Tanh);
KERNEL_OF_EACH_TYPE(UnfoldPatches);
KERNEL_OF_EACH_TYPE(UnfoldTaps);

}  // namespace voxfit::cuda
