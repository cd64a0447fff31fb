"""A user's own model and data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import torch


class Examples(Protocol):
    def __getitem__(self, index: int, /) -> Any: ...


@dataclass(frozen=True)
class Task:
    """`loss` takes a list of examples, runs `model` on them, and returns the sum of their losses."""

    model: "torch.nn.Module"
    loss: "Callable[[list[Any]], torch.Tensor]"


class Data:
    """A Task's data.train or data.valid.

    `sizes` has a number for each example, in any unit, that its memory grows with. A step's loss is the sum
    over the sum of its examples' `counts`, such as their tokens; each is 1 by default.
    """

    def __init__(
        self, examples: Examples, sizes: Iterable[float], counts: Iterable[int] | None = None
    ) -> None:
        self.examples = examples
        self.sizes = [float(size) for size in sizes]
        self.counts = [1] * len(self.sizes) if counts is None else [int(count) for count in counts]
