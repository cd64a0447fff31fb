"""The fused losses as PyTorch operators, with autograd. None holds all of its logits.

Products run in autocast's type where it is on, and else in the weight's. Losses are in float32.
"""

from typing import Any, Literal

import torch
from torch import Tensor

from voxfit import libtorch

libtorch.native()
_operators = torch.ops.voxfit

Reduction = Literal["mean", "sum", "none"]


def transducer_loss(
    frames: Tensor,
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    frame_lengths: Tensor,
    label_lengths: Tensor,
    activation: Literal["tanh", "relu"] = "tanh",
    reduction: Reduction = "mean",
) -> Tensor:
    """The RNN-T loss of the logits `activation(frames[b, t] + states[b, u]) @ weight.T + bias`.

    frames [B, T, D], states [B, U + 1, D], weight [classes, D], labels [B, U]. Class 0 is the blank.
    """
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    losses, _ = _operators.transducer_loss(
        frames, states, weight, bias, labels, frame_lengths, label_lengths, activation, _products(weight)
    )
    return _reduced(losses, reduction)


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: Literal["mean", "sum"] = "mean",
) -> Tensor:
    """As `cross_entropy(linear(x, weight, bias), labels)`, for x [..., D] and labels [...].

    The gradients are taken along with the logits, which saves a product but needs a reduction.
    """
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction is {reduction!r}, but must be mean or sum")
    if labels.shape != x.shape[:-1]:
        raise ValueError(f"labels has the shape {list(labels.shape)}, but needs {list(x.shape[:-1])}")
    wanted = [own is not None and own.requires_grad and torch.is_grad_enabled() for own in (x, weight, bias)]
    rows = x.reshape(-1, x.shape[-1])
    total = _operators.linear_cross_entropy(
        rows, weight, bias, labels.reshape(-1), ignore_index, label_smoothing, _products(weight), wanted
    )[0]
    return total if reduction == "sum" else total / (labels != ignore_index).sum().to(total.device)


def margin_cross_entropy(
    embeddings: Tensor,
    weight: Tensor,
    labels: Tensor,
    scale: float = 32.0,
    margin: float = 0.2,
    reduction: Reduction = "mean",
) -> Tensor:
    """The additive angular margin loss of embeddings [B, D] against weight [classes, D], all in float32."""
    return _reduced(_operators.margin_cross_entropy(embeddings, weight, labels, scale, margin), reduction)


def _products(weight: Tensor) -> torch.dtype:
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


def _reduced(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is {reduction!r}, but must be mean, sum or none")
    return losses if reduction == "none" else getattr(losses, reduction)()


def _floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


@torch.library.register_fake("voxfit::transducer_loss")
def _transducer_shapes(frames: Tensor, states: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return _floats(frames, frames.shape[0]), _floats(frames, *frames.shape[:2], states.shape[1], 3)


@torch.library.register_fake("voxfit::transducer_loss_backward")
def _transducer_gradient_shapes(*inputs: Tensor) -> tuple[Tensor, ...]:
    return tuple(_floats(own, *own.shape) for own in inputs[:4])


def _keep_for_transducer(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:7], output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.options = inputs[7:]


def _transducer_backward(ctx: Any, gradient: Tensor, _: object) -> tuple[Tensor | None, ...]:
    *inputs, cells = ctx.saved_tensors
    return *_operators.transducer_loss_backward(*inputs, *ctx.options, cells, gradient), *[None] * 5


@torch.library.register_fake("voxfit::linear_cross_entropy")
def _cross_entropy_shapes(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    pairs = zip((x, weight, bias), rest[-1], strict=True)
    return _floats(x), *(
        _floats(x, *(own.shape if wanted and own is not None else [0])) for own, wanted in pairs
    )


def _keep_for_cross_entropy(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.wanted = inputs[-1]


def _cross_entropy_backward(ctx: Any, gradient: Tensor, *_: object) -> tuple[Tensor | None, ...]:
    pairs = zip(ctx.saved_tensors, ctx.wanted, strict=True)
    return *(gradient * own if wanted else None for own, wanted in pairs), *[None] * 5


@torch.library.register_fake("voxfit::margin_cross_entropy")
def _margin_shapes(embeddings: Tensor, *_: object) -> Tensor:
    return _floats(embeddings, embeddings.shape[0])


@torch.library.register_fake("voxfit::margin_cross_entropy_backward")
def _margin_gradient_shapes(*inputs: Tensor) -> tuple[Tensor, ...]:
    return tuple(_floats(own, *own.shape) for own in inputs[:2])


def _keep_for_margin(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:]


def _margin_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return *_operators.margin_cross_entropy_backward(*ctx.saved_tensors, *ctx.options, gradient), *[None] * 3


for _name, _backward, _keep in [
    ("transducer_loss", _transducer_backward, _keep_for_transducer),
    ("linear_cross_entropy", _cross_entropy_backward, _keep_for_cross_entropy),
    ("margin_cross_entropy", _margin_backward, _keep_for_margin),
]:
    torch.library.register_autograd(f"voxfit::{_name}", _backward, setup_context=_keep)
