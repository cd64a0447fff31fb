"""A Task and its data as the native library uses them; see src/voxfit/task/own_model.h."""

import contextlib
import gc
import random
import warnings
import zlib
from collections.abc import Collection, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch

from voxfit import libtorch
from voxfit.reply import users_code
from voxfit.task import Data, Task

_NARROW_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class LentModel:
    """Its methods raise ValueError."""

    def __init__(self, task: Task, data: Mapping[str, Data], trains: bool) -> None:
        self._task, self._data = task, data
        self._trained = {
            name: own for name, own in _parameters_of(task.model).items() if trains and own.requires_grad
        }
        self._views: dict[str, tuple[torch.Tensor, torch.Tensor | None]] = {}  # of the library's buffers
        self._device, self._narrow_type = "cpu", None
        if trains and not self._trained:
            raise ValueError("The model has no parameter that requires a gradient.")
        for name, own in self._trained.items():
            if own.dtype != torch.float32:
                raise ValueError(
                    f"{name} is in {own.dtype}, but trained weights are kept in float32. Call model.float(); "
                    "`precision` sets the type of the products."
                )
        # A model in eval mode, as a loaded one is, is put in train mode. Else, parts in eval mode stay so.
        self._first_modes = _modes_of(task.model)
        if trains and not task.model.training:
            task.model.train()
        self._modes = _modes_of(task.model)
        norms = [own for own in self._modes if isinstance(own, torch.nn.modules.batchnorm._BatchNorm)]
        self._norms = [own for own in norms if trains and own.training]
        self.batch_norms = len(self._norms)
        for name, module in task.model.named_modules() if trains else ():
            if (
                not module.training
                and module not in norms
                and any(own.requires_grad for own in module.parameters())
            ):
                warnings.warn(
                    f"{name} is trained in eval mode. Unless you mean that, call model.train().", stacklevel=4
                )
                break

    def settings(self) -> dict[str, object]:
        described = {"model.family": "own"}
        if self._trained:
            shapes = [f"{name} {tuple(own.shape)}" for name, own in (self._trained | self._buffers()).items()]
            described["model.tensors"] = f"{len(shapes)}, shaped as {zlib.crc32(str(shapes).encode()):08x}"
            described["model.frozen"] = describe_frozen(self._task.model, self._trained)
        return dict(described)

    def declared(self) -> list[tuple[str, list[int], bool]]:
        tensors = self._trained | self._buffers()
        return [(name, list(own.shape), name not in self._trained) for name, own in tensors.items()]

    def sizes_and_counts(self, key: str) -> tuple[list[float], list[int]] | None:
        if (data := self._data.get(key)) is None:
            return None
        examples = len(data.examples) if isinstance(data.examples, Sized) else len(data.sizes)
        if not examples == len(data.sizes) == len(data.counts):
            raise ValueError(
                f"{key} has {examples} examples, {len(data.sizes)} sizes and {len(data.counts)} counts, but "
                "needs as many of each."
            )
        return data.sizes, data.counts

    @torch.no_grad()
    def place(self, device: str, precision: str, buffers: list[tuple[str, Any, Any]]) -> None:
        self._device, self._narrow_type = device, _NARROW_TYPES.get(precision)
        self._task.model.to(device)
        tensors = self._trained | self._buffers()
        for name, values, gradients in buffers:
            own = tensors[name]
            value = torch.from_dlpack(values).view(own.shape).copy_(own)
            if gradients is not None:
                own.grad = None
                own.data, own.grad = value, torch.from_dlpack(gradients).view(own.shape)
            self._views[name] = value, None if gradients is None else own.grad

    @torch.no_grad()
    def restore_buffers(self) -> None:
        for own, kept in self._buffers_and_views():
            # One that float32 cannot hold exactly is left alone for as long as it does not change.
            if not own.float().equal(kept):
                own.copy_(kept)
        self._enter(self._modes)

    @torch.no_grad()
    def keep_buffers(self) -> None:
        for own, kept in self._buffers_and_views():
            kept.copy_(own)

    def run(self, indices: list[int], key: int, weight: float | None) -> float | None:
        with contextlib.suppress(torch.OutOfMemoryError):
            return self._run(indices, key, weight)
        gc.collect()
        return None

    def release(self) -> None:
        """Gives the model memory of its own again."""
        with contextlib.suppress(ValueError):  # which has ended the run
            self.restore_buffers()
        self._enter(self._first_modes)
        lent = [own for name, own in self._trained.items() if name in self._views]
        self._views.clear()
        for own in lent:
            own.grad = None
        libtorch.native().return_free_pages()
        for own in lent:
            own.data = own.data.clone()
        libtorch.native().return_free_pages()

    def _enter(self, modes: Mapping["torch.nn.Module", bool]) -> None:
        """Through train(), in which a module may do more than set its flag."""
        for module, mode in modes.items():  # parents first
            if module.training != mode:
                module.train(mode)

    def _buffers_and_views(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for name, own in self._buffers().items() if self._views else ():
            if name not in self._views or self._views[name][0].shape != own.shape:
                raise ValueError(
                    f"The buffer {name} has changed its shape, so a checkpoint cannot hold it. If it is a "
                    "cache, register it with persistent=False."
                )
            yield own, self._views[name][0]

    def _buffers(self) -> dict[str, torch.Tensor]:
        """Those that a state_dict holds, if the model is trained."""
        return {
            _plain(f"{prefix}.{name}".removeprefix(".")): own
            for prefix, module in (self._task.model.named_modules() if self._trained else ())
            for name, own in module.named_buffers(recurse=False)
            if name not in module._non_persistent_buffers_set and own.numel()
        }

    def _run(self, indices: list[int], key: int, weight: float | None) -> float:
        trains = weight is not None
        examples = self._data["data.train" if trains else "data.valid"].examples
        self._enter(self._modes if trains else dict.fromkeys(self._modes, False))
        with (
            users_code(torch.OutOfMemoryError),
            _seeded(key, self._device),
            torch.set_grad_enabled(trains),
            contextlib.ExitStack() as hooks,
        ):
            for norm in self._norms if trains and len(indices) == 1 else ():
                hooks.enter_context(norm.register_forward_pre_hook(_use_running_statistics_for_one_row))
            batch = [examples[index] for index in indices]
            with torch.autocast(self._device, self._narrow_type, enabled=self._narrow_type is not None):
                loss = self._task.loss(batch)
            if not isinstance(loss, torch.Tensor):
                raise TypeError(f"The Task's loss returned {type(loss).__name__}, but must return a tensor.")
            total = loss.float().sum()
            if trains:
                (weight * total).backward()
        for name, own in self._trained.items():
            value, gradient = self._views[name]
            if own.grad is not gradient or own.data_ptr() != value.data_ptr():
                raise ValueError(
                    f"The Task's loss has replaced the values or the gradient of {name}, as zero_grad(), "
                    "to() and flatten_parameters() do. Leave that call out."
                )
        return float(total.detach())


def _plain(name: str) -> str:
    """Without what torch.compile adds."""
    return name.replace("_orig_mod.", "")


def _parameters_of(model: "torch.nn.Module") -> dict[str, torch.Tensor]:
    return {_plain(name): own for name, own in model.named_parameters() if own.numel()}


def _modes_of(model: "torch.nn.Module") -> "dict[torch.nn.Module, bool]":
    return {own: own.training for own in model.modules()}


def _use_running_statistics_for_one_row(norm: "torch.nn.Module", inputs: tuple[torch.Tensor, ...]) -> None:
    """One row has no variance. An epoch's last step may be a single example."""
    norm.training = inputs[0].numel() > inputs[0].shape[1]


@contextlib.contextmanager
def _seeded(key: int, device: str) -> Iterator[None]:
    """So that a micro-batch draws the same after a resume. The program's own draws go on as before."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([torch.cuda.current_device()] if device == "cuda" else []):
        random.seed(key)
        np.random.seed(key % (1 << 32))
        torch.default_generator.manual_seed(key)
        if device == "cuda":
            torch.cuda.manual_seed(key)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def describe_frozen(model: "torch.nn.Module", stored: Collection[str]) -> str:
    """The parameters that a checkpoint leaves out, which must therefore stay the same."""
    frozen = [own for name, own in _parameters_of(model).items() if name not in stored]
    checksum = 0
    for own in frozen:
        checksum = zlib.crc32(own.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy(), checksum)
    return f"{len(frozen)} tensors, with the checksum {checksum:08x}"


@torch.no_grad()
def fill(model: "torch.nn.Module", weights: Path, frozen: str) -> None:
    """Changes nothing unless the model suits the weights. Raises ValueError."""
    tensors = _parameters_of(model) | {
        _plain(name): own for name, own in model.named_buffers(remove_duplicate=False)
    }
    with safetensors.safe_open(weights, "pt") as file:
        names = list(file.keys())
        for name in names:
            shape = file.get_slice(name).get_shape()
            if name not in tensors or (list(tensors[name].shape) or [1]) != shape:
                raise ValueError(f"{weights}: has {name} of the shape {shape}, which this model lacks.")
        if (now := describe_frozen(model, set(names))) != frozen:
            raise ValueError(
                f"{weights}: was trained beside frozen weights ({frozen}), but this model's are others "
                f"({now}). Make the model as it was made for training."
            )
        for name in names:
            own = tensors[name]
            stored = file.get_tensor(name).view(own.shape).to(own.device)
            if not own.float().equal(stored):
                own.copy_(stored)
