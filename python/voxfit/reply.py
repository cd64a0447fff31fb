"""What a command gives back."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

FAILED = 1
BAD_INPUT = 2
DOES_NOT_FIT = 3
SIGNALLED = 128


@dataclass(frozen=True)
class Reply:
    status: int
    result: dict[str, Any]  # has "error" if the command failed
    text: str = ""


def refusal(message: str) -> Reply:
    return Reply(BAD_INPUT, {"error": message})


class UsersError(Exception):
    """Carries its cause through the code that would take a ValueError for a refusal."""


@contextlib.contextmanager
def users_code(*passed_on: type[Exception]) -> Iterator[None]:
    try:
        yield
    except passed_on:
        raise
    except Exception as error:
        raise UsersError(f"{type(error).__name__}: {error}") from error
