"""What a run's folder says of it."""

import array
import contextlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from voxfit.peers.documents import read_json

Column = np.typing.NDArray[np.float64]

SCORES = {"wer": "WER", "cer": "CER", "perplexity": "perplexity", "eer": "EER", "min_dcf": "minDCF"}
RATES = ("wer", "cer", "eer")
_STEP_FIELDS = ("step", "loss", "grad_norm", "lr", "work", "seconds", "micro_batches", "peak_bytes")


@dataclass(frozen=True)
class Logs:
    settings: dict[str, Any]
    overview: dict[str, Any]  # empty for a run that has none
    steps: dict[str, Column]
    validations: dict[str, Column]


def read(run: Path) -> Logs:
    """Raises ValueError."""
    if not (run / "run.json").is_file():
        raise ValueError(
            f"{run}: has no run.json, so it is not a run. Name the `out` folder of a training run."
        )
    steps = _columns(run / "metrics.jsonl", _STEP_FIELDS)
    if not len(steps["step"]):
        raise ValueError(f"{run}: has taken no step yet.")
    overview = read_json(run / "overview.json") if (run / "overview.json").exists() else {}
    validations = _columns(run / "valid.jsonl", ("step", "loss", *SCORES))
    return Logs(read_json(run / "run.json").get("settings", {}), overview, steps, validations)


def _columns(log: Path, names: Sequence[str]) -> dict[str, Column]:
    """With NaN for what a line lacks. A run that is training may have written half of its last line."""
    columns = {name: array.array("d") for name in names}
    with contextlib.suppress(FileNotFoundError), log.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                entry = json.loads(line) if line.strip() else {}
                for name, column in columns.items() if entry else ():
                    column.append(math.nan if entry.get(name) is None else entry[name])
            except (AttributeError, TypeError, ValueError) as error:
                if line.endswith(b"\n"):
                    raise ValueError(f"{log}:{number}: is damaged. Remove that line.") from error
    return {name: np.asarray(column) for name, column in columns.items()}
