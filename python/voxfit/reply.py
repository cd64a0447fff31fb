"""What a command gives back."""

from dataclasses import dataclass
from typing import Any

FAILED = 1
BAD_INPUT = 2


@dataclass(frozen=True)
class Reply:
    status: int
    result: dict[str, Any]  # has "error" if the command failed
    text: str = ""


def refusal(message: str) -> Reply:
    return Reply(BAD_INPUT, {"error": message})
