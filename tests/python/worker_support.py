"""Starting workers, and watching them."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

# With a rate that does not depend on the run's length, so that a run can be made longer.
EXACT = {
    "device": "cpu",
    "precision": "fp32",
    "threads": 1,
    "schedule.decay": "constant",
    "schedule.warmup": 0,
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def by_hand(line, variables=None):
    environment = os.environ | {name: str(value) for name, value in (variables or {}).items()}
    return subprocess.Popen(
        line, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def torchrun(options, line, before=()):
    return by_hand([*before, sys.executable, "-m", "torch.distributed.run", *options, "--no-python", *line])


def finish(process, seconds=120):
    try:
        errors = process.communicate(timeout=seconds)[1]
    finally:
        process.kill()
    return process.returncode, errors


def steps_in(run):
    log = run / "metrics.jsonl"
    return log.read_text().count("\n") if log.exists() else 0


def wait_for_step(run, step, process):
    deadline = time.monotonic() + 120
    while steps_in(run) < step:
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def worker_of(launcher, rank):
    """Its process id."""
    children = [
        int(child)
        for file in Path(f"/proc/{launcher.pid}/task").glob("*/children")
        for child in file.read_text().split()
    ]
    return next(
        child
        for child in children
        if f"RANK={rank}".encode() in Path(f"/proc/{child}/environ").read_bytes().split(b"\0")
    )
