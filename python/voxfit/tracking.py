"""Logs a run to Weights & Biases."""

import contextlib
import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_OnStep = Callable[[dict[str, Any]], bool]


@contextlib.contextmanager
def logging_to(
    project: str, out: Path, then: _OnStep | None, notice: Callable[[str], None]
) -> Iterator[_OnStep]:
    """Trouble with the service ends the logging, and never the run. Raises ValueError."""
    try:
        import wandb
    except ImportError as error:
        raise ValueError("wandb is set, but its client is missing. Run `pip install wandb`.") from error
    run: Any = None
    failed = False

    def begin() -> Any:
        # The first event file is as old as the run, so a resume finds the same id, wherever the folder lies.
        first = min(file.name for file in (out / "tensorboard").iterdir())
        settings = json.loads((out / "run.json").read_text())["settings"]
        identity = f"{zlib.crc32(first.encode()):08x}"
        begun = wandb.init(
            project=project, name=out.name, id=identity, resume="allow", dir=out, config=settings
        )
        begun.define_metric("*", step_metric="step")
        return begun

    def on_step(step: dict[str, Any]) -> bool:
        nonlocal run, failed
        figures = {f"train/{name}": value for name, value in step.items() if name not in ("step", "valid")}
        figures |= {f"valid/{name}": value for name, value in step.get("valid", {}).items() if name != "step"}
        try:
            if not failed:
                run = run or begin()
                run.log(figures | {"step": step["step"]})
        except Exception as error:
            failed = True
            notice(f"Training goes on without Weights & Biases: {error}")
        return then is None or then(step)

    try:
        yield on_step
    finally:
        if run:
            run.finish()
