"""From a Python function's arguments to a command, and from its reply to a result or an exception."""

import os
import signal
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from voxfit import engine
from voxfit.console import Console
from voxfit.reply import BAD_INPUT, DOES_NOT_FIT, SIGNALLED, Reply, UsersError
from voxfit.results import BadInput, DoesNotFit, Error

PathLike = str | os.PathLike[str]

_running = threading.Lock()


def dotted(*mappings: Mapping[str, object] | None, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for mapping in filter(None, mappings):
        for key, value in mapping.items():
            flat |= (
                dotted(value, prefix=f"{prefix}{key}.")
                if isinstance(value, Mapping)
                else {prefix + key: value}
            )
    return flat


def send(
    command: str,
    recipe: PathLike,
    settings: Mapping[str, object],
    given: Sequence[PathLike] = (),
    hooks: engine.Hooks = engine.NO_HOOKS,
) -> Reply:
    """The budget and the threads are the process's, so commands cannot overlap."""
    if not _running.acquire(blocking=False):
        raise Error("Another voxfit call is running in this process. Make this one when it has returned.")
    try:
        return engine.run(
            command, os.fspath(recipe), settings, Console(), [os.fspath(own) for own in given], hooks
        )
    except UsersError as error:
        cause = error.__cause__ or error
    finally:
        _running.release()
    raise cause


def result_of(reply: Reply) -> Any:
    if number := reply.result.pop("signal", max(reply.status - SIGNALLED, 0)):
        # The run is saved, so the program's own handler has its turn. For Ctrl-C that is KeyboardInterrupt.
        signal.raise_signal(number)
    elif reply.status != 0:
        kind = {BAD_INPUT: BadInput, DOES_NOT_FIT: DoesNotFit}.get(reply.status, Error)
        raise kind(reply.result["error"], reply.result)
    return reply.result
