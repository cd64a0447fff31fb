"""What the Python functions return and raise. Results are the command's JSON, as dictionaries."""

import enum
from typing import Any, Final, TypedDict


class Error(Exception):
    """`result` has all that the command would print with --json, such as `faults` or `min_bytes`."""

    def __init__(self, message: str, result: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.result = result or {"error": message}


class BadInput(Error, ValueError):
    """Bad data or settings."""


class DoesNotFit(Error, MemoryError):
    """The budget is too small."""


class Order(enum.Enum):
    STOP = enum.auto()


STOP: Final = Order.STOP


class Plan(TypedDict, total=False):
    fits: bool
    peak_bytes: int
    min_bytes: int
    memory_bytes: int
    measured: bool
    micro_batches: float
    device: str
    precision: str
    parameters: int
    parts: dict[str, int]
    text: str


class Scores(TypedDict, total=False):
    examples: int
    loss: float
    wer: float
    cer: float
    perplexity: float
    eer: float
    min_dcf: float
    step: int


class Step(TypedDict, total=False):
    step: int
    loss: float | None  # None if it was not finite
    grad_norm: float | None
    lr: float
    examples: int
    work: float
    seconds: float
    micro_batches: int
    peak_bytes: int
    skipped: bool
    valid: Scores


class Trained(TypedDict, total=False):
    out: str
    step: int
    loss: float | None
    valid: Scores
    plan: Plan
    stopped: bool
