// The fused losses as PyTorch operators. voxfit/ops.py adds their autograd and their shapes.

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <cmath>
#include <mutex>

#include "voxfit/ops/cpu/threads.h"
#include "voxfit/ops/cross_entropy.h"
#include "voxfit/ops/margin_loss.h"
#include "voxfit/ops/sequence_losses.h"
#include "voxfit/plan/dry_runs.h"

namespace voxfit {
namespace {

std::mutex one_call_at_a_time;  // the count of threads is the process's

// A pass over PyTorch's tensors. What it returns to PyTorch is from PyTorch's allocator.
class Call {
 public:
  Call(const std::vector<Tensor>& inputs, Type products)
      : pass(home_of(inputs.front()), products, true, {tile_range(home_of(inputs.front())).largest}),
        floats_(inputs.front().options().dtype(at::kFloat)),
        device_(inputs.front().device()) {
    TORCH_CHECK_VALUE(products == at::kFloat || products == at::kBFloat16 || products == at::kHalf,
                      "products must be in float32, bfloat16 or float16, not ", products);
    for (const Tensor& input : inputs) {
      TORCH_CHECK_VALUE(input.device() == floats_.device(), "the tensors are on ", floats_.device(), " and ",
                        input.device(), ", but must be on one device");
      TORCH_CHECK_VALUE(input.is_floating_point() && input.scalar_type() != at::kDouble,
                        "the tensors must be in float32, bfloat16 or float16, not ", input.scalar_type());
    }
#ifndef VOXFIT_CUDA
    TORCH_CHECK(floats_.device().is_cpu(), "voxfit was built without CUDA");
#endif
  }

  Tensor zeros(Shape shape) const { return at::zeros(shape, floats_); }

  // Its gradient, if it `learns`, gathers in `sum`.
  struct Input {
    Var var;
    Tensor sum;
  };
  Input input(const Tensor& value, Type type, bool learns) const {
    Input own{{value.to(type).contiguous(), nullptr}, {}};
    if (!learns) return own;
    own.var = pass.with_gradient(own.var);
    own.sum = at::zeros(value.sizes(), floats_.dtype(type));
    own.var.gradient->add(own.sum);
    return own;
  }

  // In the type that the op reads it in: a matrix in that of the products, and a bias in fp32.
  Parameter parameter(const Tensor& value, bool learns) const {
    const Tensor own = value.to(value.dim() > 1 ? pass.operand_type : at::kFloat).contiguous();
    return {.shape = value.sizes().vec(),
            .frozen = !learns,
            .value = own,
            .operand = own,
            .gradient = learns ? zeros(value.sizes()) : Tensor()};
  }

  Packing packing(const std::vector<int64_t>& lengths) const {
    return {pass.device, lengths, std::vector<Key>(lengths.size())};
  }

  void backward(const Var& losses, const Tensor& weights) {
    TORCH_CHECK_VALUE(weights.numel() == losses.rows(), "each loss needs one gradient");
    losses.gradient->add(zeros(losses.value.sizes()).copy_(weights.reshape({-1, 1})));
    pass.backward({});
  }

  Pass pass;

 private:
  at::TensorOptions floats_;
  std::scoped_lock<std::mutex> lock_{one_call_at_a_time};
  c10::DeviceGuard device_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
  cpu::ComputeThreads threads_{at::get_num_threads()};
};

std::vector<int64_t> integers(const Tensor& tensor, const char* name, Shape shape) {
  TORCH_CHECK_VALUE(at::isIntegralType(tensor.scalar_type(), false), name, " must be integers, not ",
                    tensor.scalar_type());
  TORCH_CHECK_VALUE(tensor.sizes() == shape, name, " has the shape ", tensor.sizes(), ", but needs ", shape);
  const Tensor own = tensor.to(at::kCPU, at::kLong).contiguous();
  return {own.const_data_ptr<int64_t>(), own.const_data_ptr<int64_t>() + own.numel()};
}

int32_t within(int64_t value, int64_t least, int64_t most, const char* name) {
  TORCH_CHECK_VALUE(value >= least && value <= most, name, " holds ", value, ", but each must be from ",
                    least, " to ", most);
  return static_cast<int32_t>(value);
}

void require_layer(const Tensor& x, int64_t dimensions, const Tensor& weight,
                   const std::optional<Tensor>& bias) {
  TORCH_CHECK_VALUE(x.dim() == dimensions && x.numel() > 0, "an input has the shape ", x.sizes(),
                    ", but needs ", dimensions, " dimensions, none of them empty");
  TORCH_CHECK_VALUE(weight.dim() == 2 && weight.size(0) > 1 && weight.size(1) == x.size(-1),
                    "weight has the shape ", weight.sizes(), ", but needs [classes, ", x.size(-1),
                    "], with at least 2 classes");
  TORCH_CHECK_VALUE(!bias || bias->sizes() == weight.sizes().slice(0, 1), "bias needs the shape [",
                    weight.size(0), "]");
}

// Padded sequences [batch, longest, width], end to end.
Tensor packed(const Tensor& padded, const Packing& packing) {
  std::vector<Tensor> parts(packing.sequences());
  for (int64_t at = 0; at < packing.sequences(); ++at)
    parts[at] = padded[at].narrow(0, 0, packing.length(at));
  return at::cat(parts);
}

Tensor padded_like(const Tensor& like, const Tensor& rows, const Packing& packing) {
  Tensor padded = at::zeros(like.sizes(), rows.options());
  for (int64_t at = 0; at < packing.sequences(); ++at)
    padded[at].narrow(0, 0, packing.length(at)).copy_(rows.narrow(0, packing.offset(at), packing.length(at)));
  return padded;
}

// Without `weights`: the losses and the lattice's cells. With them and those cells: the four gradients.
std::vector<Tensor> transducer(const Tensor& frames, const Tensor& states, const Tensor& weight,
                               const Tensor& bias, const Tensor& labels, const Tensor& frame_lengths,
                               const Tensor& label_lengths, std::string_view activation, Type products,
                               const Tensor& cells = {}, const Tensor& weights = {}) {
  require_layer(frames, 3, weight, bias);
  require_layer(states, 3, weight, bias);
  const int64_t batch = frames.size(0);
  const int64_t most_labels = states.size(1) - 1;
  TORCH_CHECK_VALUE(states.size(0) == batch, "frames has ", batch, " utterances, but states ",
                    states.size(0));
  TORCH_CHECK_VALUE(activation == "tanh" || activation == "relu", "activation must be tanh or relu");
  const std::vector<int64_t> all_labels = integers(labels, "labels", {batch, most_labels});
  const std::vector<int64_t> lengths = integers(frame_lengths, "frame_lengths", {batch});
  const std::vector<int64_t> counts = integers(label_lengths, "label_lengths", {batch});
  std::vector<std::vector<int32_t>> texts(batch);
  for (int64_t at = 0; at < batch; ++at) {
    within(lengths[at], 1, frames.size(1), "frame_lengths");
    for (const int64_t label :
         std::span(all_labels).subspan(at * most_labels, within(counts[at], 0, most_labels, "label_lengths")))
      texts[at].push_back(within(label, 1, weight.size(0) - 1, "labels, in which 0 is the blank,"));
  }

  Call call({frames, states, weight, bias}, products);
  const bool backward = weights.defined();
  const std::array<int64_t, 4> room{batch, frames.size(1), states.size(1),
                                    sizeof(kernels::Cell) / sizeof(float)};
  TORCH_CHECK_VALUE(!backward || (cells.sizes() == room && cells.is_contiguous() &&
                                  cells.scalar_type() == at::kFloat && cells.device() == frames.device()),
                    "the cells are not those of the forward pass");
  const KeptLattice kept{backward ? cells : call.zeros(room), backward};
  const Alignments alignments(call.pass.device, call.packing(lengths), texts);
  const Call::Input own_frames = call.input(packed(frames, alignments.frames()), at::kFloat, backward);
  const Call::Input own_states = call.input(packed(states, alignments.states()), at::kFloat, backward);
  const Parameter own_weight = call.parameter(weight, backward);
  const Parameter own_bias = call.parameter(bias, backward);
  const Var losses =
      transducer_loss(call.pass, own_frames.var, own_states.var, alignments, {&own_weight, &own_bias},
                      activation == "tanh" ? kernels::Activation::kTanh : kernels::Activation::kRelu, kept);
  if (!backward) return {losses.value.view(-1).clone(), kept.cells};
  call.backward(losses, weights);
  return {padded_like(frames, own_frames.sum, alignments.frames()),
          padded_like(states, own_states.sum, alignments.states()), own_weight.gradient, own_bias.gradient};
}

// The sum of the losses, and its gradients. One that is not `wanted` is empty.
std::vector<Tensor> linear_cross_entropy(const Tensor& x, const Tensor& weight,
                                         const std::optional<Tensor>& bias, const Tensor& labels,
                                         int64_t ignore_index, double smoothing, Type products,
                                         std::array<bool, 3> wanted) {
  require_layer(x, 2, weight, bias);
  TORCH_CHECK_VALUE(smoothing >= 0 && smoothing <= 1, "label_smoothing must be from 0 to 1");
  const int64_t classes = weight.size(0);
  std::vector<int32_t> own_labels;
  for (const int64_t label : integers(labels, "labels", {x.size(0)})) {
    if (label != ignore_index) own_labels.push_back(within(label, 0, classes - 1, "labels"));
  }

  Call call({x, weight, bias.value_or(weight)}, products);
  const Parameter own_weight = call.parameter(weight, wanted[1]);
  const Parameter own_bias = bias ? call.parameter(*bias, wanted[2]) : Parameter{};
  const auto or_empty = [&](const Tensor& gradient) {
    return gradient.defined() ? gradient : call.zeros({0});
  };
  std::vector<Tensor> results{call.zeros({}), wanted[0] ? call.zeros(x.sizes()) : call.zeros({0}),
                              or_empty(own_weight.gradient), or_empty(own_bias.gradient)};
  if (own_labels.empty()) return results;

  // PyTorch's smoothing gives the label its share too, and its loss holds the target's entropy.
  const double others = static_cast<double>(classes - 1);
  const double spread = smoothing * others / static_cast<double>(classes);
  const double entropy =
      spread == 0 ? 0 : -(1 - spread) * std::log(1 - spread) - spread * std::log(spread / others);
  const Tensor rows = labels.to(x.device(), at::kLong).ne(ignore_index).nonzero().view(-1);
  const Call::Input input = call.input(x.index_select(0, rows), products, wanted[0]);
  const Var losses =
      cross_entropy(call.pass, input.var, call.packing(std::vector<int64_t>(own_labels.size(), 1)),
                    {&own_weight, bias ? &own_bias : nullptr}, own_labels, static_cast<float>(spread));
  results[0] = losses.value.add(entropy).sum();
  if (wanted[0]) results[1].index_copy_(0, rows, input.sum.to(at::kFloat));
  return results;
}

// Without `weights`: the losses. With them: the two gradients.
std::vector<Tensor> margin(const Tensor& embeddings, const Tensor& weight, const Tensor& labels, double scale,
                           double angle, const Tensor& weights = {}) {
  require_layer(embeddings, 2, weight, {});
  std::vector<int32_t> own_labels;
  for (const int64_t label : integers(labels, "labels", {embeddings.size(0)}))
    own_labels.push_back(within(label, 0, weight.size(0) - 1, "labels"));
  Call call({embeddings, weight}, at::kFloat);
  const Call::Input input = call.input(embeddings, at::kFloat, weights.defined());
  const Parameter classes = call.parameter(weight, weights.defined());
  const Var losses = margin_loss(call.pass, input.var, classes, own_labels, static_cast<float>(scale),
                                 static_cast<float>(angle));
  if (!weights.defined()) return {losses.value.view(-1).clone()};
  call.backward(losses, weights);
  return {input.sum, classes.gradient};
}

}  // namespace
}  // namespace voxfit

TORCH_LIBRARY(voxfit, library) {
  using at::Tensor;
  using voxfit::Type;
  const auto define = [&](const std::string& name, const std::string& signature, auto body) {
    library.def((name + signature).c_str());
    library.impl(name.c_str(), c10::DispatchKey::CPU, body);
    library.impl(name.c_str(), c10::DispatchKey::CUDA, body);
  };
  const std::string joint =
      "(Tensor frames, Tensor states, Tensor weight, Tensor bias, Tensor labels, Tensor frame_lengths, "
      "Tensor label_lengths, str activation, ScalarType products";
  define("transducer_loss", joint + ") -> (Tensor, Tensor)",
         [](const Tensor& frames, const Tensor& states, const Tensor& weight, const Tensor& bias,
            const Tensor& labels, const Tensor& lengths, const Tensor& counts, std::string_view activation,
            Type products) {
           const auto own = voxfit::transducer(frames, states, weight, bias, labels, lengths, counts,
                                               activation, products);
           return std::tuple(own[0], own[1]);
         });
  define("transducer_loss_backward",
         joint + ", Tensor cells, Tensor gradient) -> (Tensor, Tensor, Tensor, Tensor)",
         [](const Tensor& frames, const Tensor& states, const Tensor& weight, const Tensor& bias,
            const Tensor& labels, const Tensor& lengths, const Tensor& counts, std::string_view activation,
            Type products, const Tensor& cells, const Tensor& gradient) {
           const auto own = voxfit::transducer(frames, states, weight, bias, labels, lengths, counts,
                                               activation, products, cells, gradient);
           return std::tuple(own[0], own[1], own[2], own[3]);
         });
  define("linear_cross_entropy",
         "(Tensor x, Tensor weight, Tensor? bias, Tensor labels, int ignore_index, float label_smoothing, "
         "ScalarType products, bool[3] wanted) -> (Tensor, Tensor, Tensor, Tensor)",
         [](const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias, const Tensor& labels,
            int64_t ignore_index, double smoothing, Type products, std::array<bool, 3> wanted) {
           const auto own = voxfit::linear_cross_entropy(x, weight, bias, labels, ignore_index, smoothing,
                                                         products, wanted);
           return std::tuple(own[0], own[1], own[2], own[3]);
         });
  const std::string cosines = "(Tensor embeddings, Tensor weight, Tensor labels, float scale, float margin";
  define("margin_cross_entropy", cosines + ") -> Tensor",
         [](const Tensor& embeddings, const Tensor& weight, const Tensor& labels, double scale,
            double angle) { return voxfit::margin(embeddings, weight, labels, scale, angle).front(); });
  define("margin_cross_entropy_backward", cosines + ", Tensor gradient) -> (Tensor, Tensor)",
         [](const Tensor& embeddings, const Tensor& weight, const Tensor& labels, double scale, double angle,
            const Tensor& gradient) {
           const auto own = voxfit::margin(embeddings, weight, labels, scale, angle, gradient);
           return std::tuple(own[0], own[1]);
         });
}
