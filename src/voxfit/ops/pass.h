#pragma once

// One forward pass and its backward pass.
//
// Ops record their backward halves on a plain tape, not in LibTorch's autograd. There, a gradient that is
// used twice is summed by an ATen call, which allocates outside the ledger, and whose Meta kernel Python
// replaces. Here the ops add into one buffer, and a dry run meets exactly the allocations of a real one.

#include <c10/util/FunctionRef.h>

#include <functional>
#include <memory>
#include <vector>

#include "voxfit/base/units.h"
#include "voxfit/ops/packing.h"
#include "voxfit/ops/parameter.h"

namespace voxfit {

// The gradient of an activation, with its shape and type. No two of these share memory, so an op may
// overwrite the gradient that it is given.
class Gradient {
 public:
  Gradient(const Tensor& value, Device device)
      : shape_(value.sizes()), type_(value.scalar_type()), device_(device) {}

  struct Target {
    Tensor tensor;
    bool accumulate;  // false: it is uninitialised, and must be overwritten
  };
  Target target();
  Tensor sum();  // to add to; zeros at first
  void add(Tensor part);
  Tensor take() { return std::move(sum_); }

 private:
  c10::SmallVector<int64_t, 2> shape_;
  Type type_;
  Device device_;
  Tensor sum_;
};

// An activation: [rows, width], contiguous. It has no gradient outside training, or if nothing that it was
// made from learns.
struct Var {
  Tensor value;
  std::shared_ptr<Gradient> gradient;

  int64_t rows() const { return value.size(0); }
  int64_t width() const { return value.size(1); }
  Type type() const { return value.scalar_type(); }
};

// What an op's result is made from.
struct Uses {
  template <class... Sources>
  explicit Uses(const Sources&... sources) {
    (add(sources), ...);
  }

  void add(const Var& x) { learns |= x.gradient != nullptr; }
  void add(Affine layer) {
    add(layer.weight);
    add(layer.bias);
  }
  void add(const Parameter* parameter) {
    if (!voxfit::learns(parameter)) return;
    learns = true;
    parameters.push_back(parameter);
  }

  bool learns = false;
  c10::SmallVector<const Parameter*, 4> parameters;  // those that learn
};

// Follows a backward pass, to act on gradients as soon as they are complete.
class TapeWatcher {
 public:
  virtual ~TapeWatcher() = default;

  struct Use {
    const Parameter* parameter;
    size_t entry;  // of the tape
  };

  virtual void begin(const std::vector<Use>& uses) = 0;
  virtual void unwound_to(size_t entries) = 0;  // only the first so many are still to run
};

// One place in a model where dropout applies.
struct Dropout {
  float rate = 0;
  Key site;
};

// What the planner may choose. It changes memory and speed, and results only by rounding.
struct Strategy {
  int64_t tile_bytes = 16 * kMiB;  // scratch of an op that works in tiles
  int recomputed_blocks = 0;       // the first so many blocks run again in the backward pass
};

class Pass {
 public:
  Pass(Device on, Type operands, bool for_training, Strategy chosen = {})
      : device(on),
        operand_type(operands),
        training(for_training),
        strategy(chosen),
        recording_(for_training) {}
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;

  const Device device;
  const Type operand_type;
  const bool training;
  const Strategy strategy;
  // backward() finds the gradient of this times the sum of the losses.
  float loss_weight = 1;
  TapeWatcher* watcher = nullptr;

  Tensor empty(Shape shape, Type type = at::kFloat) const { return allocate(shape, type, device); }
  Tensor zeros(Shape shape, Type type = at::kFloat) const;

  kernels::DropoutMask mask(const Packing& packing, Dropout dropout) const;

  // Calls `body(first, count)` for each tile of `rows`. A dry run takes only the first, which is the largest.
  int64_t tile_rows(int64_t rows, int64_t bytes_per_row) const;
  static void for_tiles(int64_t rows, int64_t tile, c10::function_ref<void(int64_t, int64_t)> body);

  bool recording() const { return recording_; }

  // An op's result. `backward` gets its gradient, and is dropped, with all that it captured, once it has run.
  // Unless something that the op `uses` learns, it is dropped at once.
  Var output(Tensor value, const Uses& uses, std::function<void(Tensor)> backward);

  // x with a gradient, which goes nowhere if it had none.
  Var with_gradient(const Var& x) const {
    return {x.value, x.gradient ? x.gradient : std::make_shared<Gradient>(x.value, device)};
  }

  // Runs `body` with dropout as it is, but records nothing.
  void without_gradients(c10::function_ref<void()> body);

  // Runs a block of the model, from `input` and what `body` holds. A recomputed block keeps only those.
  Var block(const Var& input, const std::function<Var(const Var&)>& body);
  int blocks_run() const { return blocks_run_; }

  // Adds to the parameters' gradients.
  void backward(const Var& losses);

 private:
  struct Entry {
    std::shared_ptr<Gradient> gradient;
    std::function<void(Tensor)> backward;
  };

  Var record(Tensor value, std::function<void(Tensor)> backward);
  void unwind_to(size_t length);

  std::vector<Entry> tape_;
  std::vector<TapeWatcher::Use> uses_;
  bool recording_;
  bool something_learned_ = false;
  int blocks_run_ = 0;
};

}  // namespace voxfit
