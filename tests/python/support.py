"""Runs the command as a user would, on data made here."""

import json
import os
import subprocess
import sys
import wave
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

DEVICE = os.environ.get("VOXFIT_TEST_DEVICE", "cpu")
VOXFIT = [str(Path(sys.executable).with_name("voxfit"))]
SHARED = Path(__file__).parents[3] / "shared" / "data"
MIB = 1 << 20
WORDS = ["ash", "birch", "cedar", "elm", "fir", "oak"]

FULL = bool(os.environ.get("VOXFIT_FULL"))
only_when_full = pytest.mark.skipif(not FULL, reason="takes minutes; set VOXFIT_FULL=1")
on_cpu_only = pytest.mark.skipif(DEVICE != "cpu", reason="about the CPU's resident set")

# A child's peak starts from its parent's, so the command runs under a small parent that reports it.
METER = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""

SMALL = {
    "model.layers": 2,
    "model.width": 48,
    "model.subsampling_channels": 8,
    "threads": 2,
}


@dataclass
class Finished:
    status: int
    result: dict
    errors: str
    peak_bytes: int


def arguments(command, recipe, settings, *files):
    words = [f"{key}={value}" for key, value in {"device": DEVICE, **settings}.items()]
    return [*VOXFIT, command, str(recipe), *words, *map(str, files)]


def voxfit(command, recipe, settings=None, *files, status=0):
    line = [sys.executable, "-S", "-c", METER, *arguments(command, recipe, settings or {}, *files), "--json"]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    result, peak = done.stdout.splitlines()
    return Finished(done.returncode, json.loads(result), done.stderr, int(peak))


def metrics(run, name="metrics.jsonl"):
    return [json.loads(line) for line in (run / name).read_text().splitlines()]


def column(run, key):
    return [line[key] for line in metrics(run)]


def newest(run, name="model.safetensors"):
    return max(run.glob("checkpoints/step-*")) / name


def write_wav(path, samples, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((np.asarray(samples) * 32767).astype("<i2").tobytes())


def write_manifest(path, rows):
    path.write_text("path\ttext\n" + "".join(f"{name}\t{text}\n" for name, text in rows), encoding="utf-8")
    return path


def whistled_corpus(folder, name, count, seed):
    """Each word is a tone of its own, so a small model learns the language in seconds."""
    draw = np.random.default_rng(seed)
    rows = []
    for index in range(count):
        words = draw.permutation(len(WORDS))[: draw.integers(2, 5)]
        parts = [np.zeros(1600)]
        for word in words:
            time = np.arange(draw.integers(800, 1600)) / 16000
            parts += [0.4 * np.sin(2 * np.pi * 400 * 1.5**word * time), np.zeros(draw.integers(2400, 4000))]
        samples = np.concatenate(parts)
        write_wav(folder / f"{name}{index}.wav", samples + draw.normal(0, 0.01, len(samples)))
        rows.append((f"{name}{index}.wav", " ".join(WORDS[word] for word in words)))
    return write_manifest(folder / f"{name}.tsv", rows)


def noise_corpus(folder, name, sizes, seed=0):
    """One clip for each (seconds, words)."""
    draw = np.random.default_rng(seed)
    rows = []
    for index, (seconds, words) in enumerate(sizes):
        write_wav(folder / f"{name}{index}.wav", draw.uniform(-0.3, 0.3, int(16000 * seconds)))
        rows.append((f"{name}{index}.wav", " ".join(draw.choice(WORDS, size=words))))
    return write_manifest(folder / f"{name}.tsv", rows)


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the public data in {SHARED / name}")
    return SHARED / name
