"""Starts `devices` workers on this machine through PyTorch's launcher. They meet through a folder, so it
opens no port."""

import ctypes
import json
import logging
import os
import signal
import socket
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from voxfit.reply import FAILED, Reply
from voxfit.workers.place import FOLDER_VARIABLE, Place

_LAUNCHER_VARIABLE = "VOXFIT_LAUNCHER"

# After one worker has failed: for the leader to save, and once it has, for the others to end.
_SECONDS_TO_SAVE = 30
_SECONDS_TO_END = 2


def run(count: int, arguments: list[str]) -> Reply:
    """Each worker runs `voxfit` with these arguments."""
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes

    handlers = {
        own: signal.getsignal(own) for own in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    }
    logging.getLogger("torch.distributed.elastic.multiprocessing.api").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="voxfit-") as folder:
        shared = {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count), FOLDER_VARIABLE: folder}
        shared[_LAUNCHER_VARIABLE] = str(os.getpid())
        workers = start_processes(
            "voxfit",
            sys.executable,
            dict.fromkeys(range(count), ("-m", "voxfit", *arguments)),
            {rank: shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)},
            DefaultLogsSpecs(log_dir=folder),
        )

        # The launcher's own handlers would allow the workers only 30 s to finish their step and save.
        def pass_on(number: int, _frame: object) -> None:
            for process in workers.pids().values():
                if Path(f"/proc/{process}").exists():
                    os.kill(process, number)

        signal.signal(signal.SIGINT, pass_on)
        signal.signal(signal.SIGTERM, pass_on)
        signal.signal(signal.SIGHUP, handlers[signal.SIGHUP])  # which nohup may have set
        try:
            return _outcome(_wait(workers, Path(folder)), _replies(Path(folder)))
        finally:
            workers.close(signal.SIGKILL)
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _replies(folder: Path) -> dict[int, Reply]:
    return {int(file.stem): Reply(**json.loads(file.read_text())) for file in sorted(folder.glob("*.reply"))}


def _wait(workers: Any, folder: Path) -> dict[int, int]:
    """The exit codes of the workers that crashed."""
    deadline = float("inf")
    while (ended := workers.wait(0)) is None and time.monotonic() < deadline:
        time.sleep(0.1)
        replies = _replies(folder)
        if 0 in replies or any("error" in reply.result for reply in replies.values()):
            deadline = min(
                deadline, time.monotonic() + (_SECONDS_TO_END if 0 in replies else _SECONDS_TO_SAVE)
            )
    return {rank: failure.exitcode for rank, failure in ended.failures.items()} if ended else {}


def _outcome(crashes: dict[int, int], replies: dict[int, Reply]) -> Reply:
    """A worker's own error says more than the others' word that it failed."""
    for reply in replies.values():
        if "error" in reply.result and "worker_lost" not in reply.result:
            return reply
    if crashes:
        rank, code = min(crashes.items(), key=lambda crash: crash[1] == -signal.SIGTERM)
        if -code in (signal.SIGINT, signal.SIGTERM) and not replies:
            return Reply(128 - code, {})
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"crashed with status {code}"
        return Reply(
            FAILED,
            {"error": f"Worker {rank} on {socket.gethostname()} {how}. The same command resumes the run."},
        )
    return replies[min(replies)]


def follow_the_launcher() -> None:
    """A worker must not outlive a launcher that was killed: it would hold on to the run's folder."""
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
    if str(os.getppid()) != os.environ[_LAUNCHER_VARIABLE]:
        sys.exit(FAILED)


def reply_to_the_launcher(place: Place, reply: Reply) -> None:
    unfinished = Path(place.folder, f"{place.rank}.unfinished")
    unfinished.write_text(json.dumps(asdict(reply)))
    unfinished.replace(unfinished.with_suffix(".reply"))
