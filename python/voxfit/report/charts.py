"""The page's charts, as SVG. No text of the user's goes into them."""

import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from voxfit.report.logs import RATES, SCORES, Column, Logs

SPEED_UNITS = {
    "seconds": "seconds of audio a second",
    "tokens": "tokens a second",
    "counts": "counts a second",
}
_MOST_POINTS = 500
_STYLE: Any = {"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.alpha": 0.25}


def draw(logs: Logs) -> Iterator[tuple[str, bytes]]:
    """Each one's title and picture."""
    charts: dict[str, Callable[[Axes, Logs], None]] = {"Loss": _loss}
    if _scores_of(logs):
        charts["Validation"] = _validation
    charts |= {"Learning rate": _rate, "Gradient norm": _norm, "Speed": _speed, "Memory": _memory}
    if logs.overview.get("lengths"):
        charts["Lengths of the training data"] = _lengths
    for title, chart in charts.items():
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of runs of steps that were all skipped
            figure = Figure(figsize=(5.2, 3), layout="constrained")
            axes = figure.subplots()
            axes.set_xlabel("step")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
            chart(axes, logs)
            if axes.get_legend_handles_labels()[0]:
                axes.legend(frameon=False)
            picture = io.BytesIO()
            figure.savefig(picture, format="svg")
        yield title, picture.getvalue()


def _thinned(values: Column, merge: Callable[[Column], Any] = np.nanmean) -> Column:
    return np.array([merge(part) for part in np.array_split(values, min(len(values), _MOST_POINTS))])


def _line(axes: Axes, logs: Logs, values: Column, label: str = "") -> None:
    axes.plot(
        _thinned(logs.steps["step"]),
        values,
        marker="." if len(values) < 30 else "",
        label=label,
        linewidth=1.2,
    )


def _scores_of(logs: Logs) -> list[str]:
    return [name for name in SCORES if np.isfinite(logs.validations[name]).any()]


def _from_zero_or_by_powers(axes: Axes, values: Column) -> None:
    if 0 < 30 * np.nanmin(values) < np.nanmax(values):
        axes.set_yscale("log")
    elif np.nanmin(values) >= 0:
        axes.set_ylim(bottom=0)


def _loss(axes: Axes, logs: Logs) -> None:
    losses = _thinned(logs.steps["loss"])
    _line(axes, logs, losses, "training")
    if len(logs.validations["step"]):
        axes.plot(logs.validations["step"], logs.validations["loss"], "o-", markersize=4, label="validation")
    _from_zero_or_by_powers(axes, losses)


def _validation(axes: Axes, logs: Logs) -> None:
    names = _scores_of(logs)
    for name in names:
        axes.plot(logs.validations["step"], logs.validations[name], "o-", markersize=4, label=SCORES[name])
    if set(names) <= set(RATES):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(bottom=0)


def _rate(axes: Axes, logs: Logs) -> None:
    _line(axes, logs, _thinned(logs.steps["lr"]))
    axes.set_ylim(bottom=0)


def _norm(axes: Axes, logs: Logs) -> None:
    norms = _thinned(logs.steps["grad_norm"])
    _line(axes, logs, norms)
    axes.set_ylabel("before clipping")
    _from_zero_or_by_powers(axes, norms)


def _speed(axes: Axes, logs: Logs) -> None:
    _line(axes, logs, _thinned(logs.steps["work"]) / _thinned(logs.steps["seconds"]))
    axes.set_ylabel(SPEED_UNITS.get(logs.overview.get("work", ""), "work a second"))
    axes.set_ylim(bottom=0)


def _memory(axes: Axes, logs: Logs) -> None:
    mib = 1 << 20
    _line(axes, logs, _thinned(logs.steps["peak_bytes"], np.nanmax) / mib, "peak")
    if plans := logs.overview.get("plans"):
        edges = [
            *(plan["after_step"] for plan in plans),
            max(logs.steps["step"][-1], plans[-1]["after_step"]),
        ]
        for name, label, dashes in [
            ("peak_bytes", "the plan's bound", "--"),
            ("memory_bytes", "budget", ":"),
        ]:
            heights = [plan[name] / mib for plan in plans]
            axes.step(edges, [*heights, heights[-1]], dashes, where="post", label=label)
    axes.set_ylabel("MiB")
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])


def _lengths(axes: Axes, logs: Logs) -> None:
    counts, longest = logs.overview["lengths"]["counts"], logs.overview["lengths"]["longest"]
    axes.stairs(counts, np.linspace(0, longest, len(counts) + 1), fill=True)
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.set_xlabel("seconds" if logs.overview["work"] == "seconds" else "size")
    axes.set_ylabel("examples")
