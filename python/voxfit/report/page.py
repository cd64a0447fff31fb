"""The page itself. It has no scripts and loads nothing, and every text in it is escaped."""

import base64
import difflib
import json
import tempfile
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path

import numpy as np
from tqdm import tqdm

from voxfit.peers.documents import suggestion
from voxfit.reply import Reply, refusal
from voxfit.report import charts, logs
from voxfit.report.logs import RATES, SCORES, Logs

_OPENING = """<!doctype html>
<html lang="en">
<meta name="generator" content="voxfit">
"""
_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 68rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2, figcaption, summary { font-size: 1.05rem; font-weight: 600; margin-top: 1.5rem }
dl { display: flex; flex-wrap: wrap; gap: .75rem 2.25rem } dt, th, small { color: #5a6575; font-weight: 400 }
dd { margin: 0; font-size: 1.25rem }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)); gap: 0 2rem }
figure { margin: 0 } img { width: 100% }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0; border-top: 1px solid #e3e7ec }
th { width: 14rem } del { background: #ffdcdc } ins { background: #ffefb8 }
</style>
"""


def write(run: Path, settings: Mapping[str, str]) -> Reply:
    for key in settings.keys() - {"out"}:
        return refusal(f'Unknown key "{key}".{suggestion(key, ["out"])}')
    out = Path(settings.get("out") or run / "report.html")
    try:
        if out.exists() and not _is_a_report(out):
            return refusal(f'out is "{out}", which exists and is not a report. Name another file.')
        page = _page(run.resolve().name, logs.read(run))
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".voxfit-", dir=out.parent) as scratch:
            Path(scratch, "page").write_text(page, encoding="utf-8", errors="replace")
            Path(scratch, "page").replace(out)
    except ValueError as error:
        return refusal(str(error))
    except OSError as error:
        return refusal(f"{error.filename}: {error.strerror}.")
    return Reply(0, {"out": str(out)}, f"Wrote {out}.")


def _is_a_report(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        return content.read(len(_OPENING)) == _OPENING.encode()


def _page(name: str, run: Logs) -> str:
    figures = "".join(
        f"<div><dt>{label}</dt><dd>{value}</dd></div>" for label, value in _figures(run).items()
    )
    pictures = "".join(
        f'<figure><figcaption>{title}</figcaption><img alt="{title}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(picture).decode()}"></figure>\n'
        for title, picture in charts.draw(run)
    )
    settings = _table(
        (key, escape(value if isinstance(value, str) else json.dumps(value)))
        for key, value in sorted(run.settings.items())
    )
    return (
        f"{_OPENING}{_HEAD}<title>{escape(name)}</title>\n<h1>{escape(name)}</h1>\n<dl>{figures}</dl>\n"
        f"<main>{pictures}</main>\n{_samples(run)}<details><summary>Settings</summary>{settings}</details>\n"
    )


def _figures(run: Logs) -> dict[str, str]:
    steps = run.steps
    finite = steps["loss"][np.isfinite(steps["loss"])]
    figures = {
        "Steps": f"{steps['step'][-1]:,.0f}",
        "Time in steps": tqdm.format_interval(np.nansum(steps["seconds"])),
    }
    if len(finite):
        figures["Last loss"] = f"{finite[-1]:.4g}"
    if skipped := np.count_nonzero(~np.isfinite(steps["loss"] + steps["grad_norm"])):
        figures["Skipped steps"] = f"{skipped:,}"
    for name, label in ({"loss": "loss"} | SCORES).items():
        if np.isfinite(run.validations[name][-1:]).any():
            figures[f"Validation {label}"] = format(
                run.validations[name][-1], ".2%" if name in RATES else ".4g"
            )
    memory = {"Peak memory": np.nanmax(steps["peak_bytes"])}
    for plan in run.overview.get("plans", [])[-1:]:
        memory = {
            "Peak memory": np.nanmax(steps["peak_bytes"][steps["step"] > plan["after_step"]], initial=0)
        }
        memory |= {"The plan's bound": plan["peak_bytes"], "Budget": plan["memory_bytes"]}
    return figures | {label: f"{value / (1 << 20):,.0f} MiB" for label, value in memory.items() if value}


def _table(rows: Iterable[tuple[str, str]]) -> str:
    """Of plain headings, and cells that are HTML."""
    lines = "".join(f"<tr><th>{escape(head)}</th><td dir=auto>{cell}</td></tr>" for head, cell in rows)
    return f"<table>{lines}</table>"


def _samples(run: Logs) -> str:
    if not (samples := run.overview.get("samples")):
        return ""
    rows = ((Path(own["where"]).name, _marked(own["said"], own["heard"])) for own in samples)
    return (
        f"<h2>Transcripts at step {int(run.overview['samples_step']):,}</h2>\n"
        f"<p><small><del>said, but not heard</del> <ins>heard, but not said</ins></small></p>{_table(rows)}\n"
    )


def _marked(said: str, heard: str) -> str:
    """By words or, in a script without spaces, by characters."""
    gap = "" if any("\u0e00" <= own <= "\u0eff" or "\u3040" <= own <= "\u9fff" for own in said) else " "
    first, second = (own.split() if gap else list("".join(own.split())) for own in (said, heard))
    parts = []
    for kind, start, end, other_start, other_end in difflib.SequenceMatcher(
        None, first, second, False
    ).get_opcodes():
        missed, added = escape(gap.join(first[start:end])), escape(gap.join(second[other_start:other_end]))
        parts += (
            [missed]
            if kind == "equal"
            else [missed and f"<del>{missed}</del>", added and f"<ins>{added}</ins>"]
        )
    return gap.join(filter(None, parts))
