"""Trains speech and language models inside a memory budget."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from voxfit import libtorch
from voxfit.api import evaluate, plan, train
from voxfit.results import STOP, BadInput, DoesNotFit, Error, Plan, Scores, Step, Trained
from voxfit.task import Data, Task
from voxfit.trained_model import Model, load

__all__ = [
    "STOP",
    "BadInput",
    "Data",
    "DoesNotFit",
    "Error",
    "Model",
    "Plan",
    "Scores",
    "Step",
    "Task",
    "Trained",
    "evaluate",
    "load",
    "ops",
    "plan",
    "train",
]

libtorch.require_same_version()

if TYPE_CHECKING:
    from voxfit import ops
else:

    def __getattr__(name: str) -> ModuleType:
        """voxfit.ops imports PyTorch, which the rest does without."""
        if name != "ops":
            raise AttributeError(f"module 'voxfit' has no attribute {name!r}")
        return importlib.import_module("voxfit.ops")
