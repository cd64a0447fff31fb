"""Notices and progress, on standard error: bars on a terminal, and plain lines anywhere else."""

import contextlib
import os
import sys
import time
from typing import NoReturn

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10


class Console:
    def __init__(self) -> None:
        self._bars: dict[str, tqdm[NoReturn]] = {}
        self._starts: dict[str, tuple[float, float]] = {}  # each stage's first time and share
        self._last_line = time.monotonic()

    def notice(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not end the run
            if self._bars:
                tqdm.write(text, file=sys.stderr)
            else:
                print(text, file=sys.stderr, flush=True)

    def progress(self, stage: str, share: float, figures: str) -> None:
        """`share` is negative if it is not known, and 1 at the end of the stage."""
        if sys.stderr.isatty() and os.get_terminal_size(sys.stderr.fileno()).lines > 0:
            self._draw(stage, share, figures)
            return
        now = time.monotonic()
        start, first_share = self._starts.setdefault(stage, (now, share))
        if share >= 1:
            del self._starts[stage]
        if now - self._last_line < _SECONDS_BETWEEN_LINES:
            return
        self._last_line = now
        parts = [f"{share:.0%}" if share >= 0 else "", figures]
        if 0 <= first_share < share:
            parts.append(f"{tqdm.format_interval((now - start) * (1 - share) / (share - first_share))} left")
        self.notice(f"{stage}: {', '.join(filter(None, parts))}")

    def close(self) -> None:
        while self._bars:
            self._bars.popitem()[1].close()

    def _draw(self, stage: str, share: float, figures: str) -> None:
        if stage not in self._bars:
            if share >= 1:
                return
            bar_part = " {percentage:3.0f}%|{bar}| {remaining} left" if share >= 0 else ""
            self._bars[stage] = tqdm(
                desc=stage,
                total=1,
                initial=max(share, 0),
                bar_format="{desc}" + bar_part + "{postfix}",
                leave=stage == "training",
                dynamic_ncols=True,
                miniters=0,
                smoothing=0.02,
            )
        bar = self._bars[stage]
        bar.set_postfix_str(figures, refresh=False)
        bar.update(min(max(share - bar.n, 0), 1 - bar.n))
        if share >= 1:
            self._bars.pop(stage).close()
