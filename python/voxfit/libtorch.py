"""Loads the native library, after the LibTorch that it was built against."""

import ctypes
import functools
import importlib.metadata
import importlib.util
from pathlib import Path
from types import ModuleType


@functools.cache
def native() -> ModuleType:
    _load()
    return importlib.import_module("voxfit._native")


def require_same_version() -> None:
    built_with = Path(__file__).with_name("torch_version.txt").read_text().strip()
    try:
        installed = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        installed = "none"
    if installed != built_with:
        raise ImportError(
            f"voxfit was built with PyTorch {built_with}, but {installed} is installed. In voxfit's source "
            "folder, build it again: `make setup`, or `pip install --no-build-isolation --no-cache-dir .`"
        )


def _load() -> None:
    """Load LibTorch's CPU half alone: `import torch` would cost 500 MiB of the budget, and seconds."""
    folder = Path(str(getattr(importlib.util.find_spec("torch"), "origin", ""))).with_name("lib")
    ctypes.CDLL(str(folder / "libtorch_cpu.so"))
    for allocator in folder.glob("libc10_cuda.so"):  # small, and only in CUDA builds
        ctypes.CDLL(str(allocator))
