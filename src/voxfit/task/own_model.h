#pragma once

#include <optional>
#include <string>
#include <vector>

#include "voxfit/task/task.h"

namespace voxfit {

// A model and data that the host program runs itself, with LibTorch's autograd.
class OwnModel {
 public:
  virtual ~OwnModel() = default;

  struct Declared {
    std::string name;
    std::vector<int64_t> shape;
    bool is_buffer = false;
  };

  // For each example: a positive number that its memory grows with, and what it adds to the loss's
  // denominator.
  struct Examples {
    std::vector<double> sizes;
    std::vector<int64_t> counts;
  };

  std::vector<Declared> tensors;  // those that training changes
  std::optional<Examples> training, validation;
  int64_t batch_norms = 0;  // layers that take statistics from their input

  // Moves to the device. `parameters` is empty unless it will be trained. Else the model copies its tensors
  // into them, in order, and from then on uses their values and adds to their gradients.
  virtual void place(Hardware hardware, const Parameters& parameters) = 0;

  // As for a MeasuredModel.
  virtual void restore_buffers() = 0;
  virtual void keep_buffers() = 0;

  // The sum of the examples' losses, or none if memory ran out. With a `weight` they are training examples,
  // and it adds the gradient of that times the sum.
  virtual std::optional<double> run(const std::vector<int64_t>& examples, Key key,
                                    std::optional<float> weight) = 0;
};

}  // namespace voxfit
