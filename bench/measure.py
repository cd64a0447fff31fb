"""What the benchmarks share."""

import contextlib
import importlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
VOXFIT = str(Path(sys.executable).with_name("voxfit"))
MIB = 1 << 20

sys.path[:0] = [str(ROOT / "build/tests/cpp"), str(ROOT / "build/peers")]


def run(command, environment=None):
    """The JSON that a command prints, and its peak resident set as the kernel counted it.

    A child's peak starts from its parent's, so the caller must not have imported PyTorch.
    """
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | (environment or {}),
        )
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            errors.seek(0)
            raise RuntimeError(f"{command} failed: {errors.read()[-4000:].decode(errors='replace')}")
    return json.loads(output), usage.ru_maxrss * 1024


def answer(job):
    """For `run`: prints the job's result, and keeps what peers print out of it."""
    with contextlib.redirect_stdout(sys.stderr):
        result = job()
    print(json.dumps(result))


def funasr():
    """It marks some functions for TorchScript, which the newest PyTorch lacks, and which they do without."""
    import torch

    if not hasattr(torch.jit, "script"):
        torch.jit.script = lambda function: function
    return importlib.import_module("funasr")


def voxfit(command, recipe, settings):
    return run([VOXFIT, command, recipe, *(f"{key}={value}" for key, value in settings.items()), "--json"])


def timed(command, recipe, settings):
    """Its seconds and its peak."""
    start = time.perf_counter()
    peak = voxfit(command, recipe, settings)[1]
    return time.perf_counter() - start, peak


def read_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def steps_of(run_folder):
    return read_lines(run_folder / "metrics.jsonl")


def one_clip_and_more(folder, count, settings):
    """Writes two lists of the last training clips. Returns the settings for each, and the seconds between
    them."""
    rows = read_lines(folder / "train.jsonl")[-count:]
    for name, own in [("one", rows[:1]), ("more", rows)]:
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in own))
    seconds = sum(Path(row["source"]).stat().st_size for row in rows[1:]) / 32000
    return [settings | {"data.valid": folder / f"{name}.jsonl"} for name in ("one", "more")], seconds


def aishell_sizes():
    table = SHARED / "lengths/aishell1-test.tsv"
    if table.exists():
        return [(float(row[0]), int(row[1])) for row in map(str.split, table.read_text().splitlines()[1:])]
    draw = random.Random(0)
    return [(own, round(3 * own)) for own in (draw.lognormvariate(1.55, 0.3) for _ in range(7000))]


def librispeech_sizes(count):
    """(seconds, tokens) of utterances, and where they come from."""
    table = SHARED / "lengths/librispeech-train-clean-100-sp.tsv"
    if table.exists():
        with table.open() as lines:
            rows = [line.split() for _, line in zip(range(count + 1), lines, strict=False)][1:]
        return [(float(seconds), int(tokens)) for seconds, tokens in rows], "LibriSpeech's lengths"
    draw = random.Random(0)
    seconds = [draw.gauss(14.5, 1.8) if draw.random() < 0.8 else draw.uniform(2, 11) for _ in range(count)]
    return [
        (own, round(own * draw.gauss(5.3, 0.7))) for own in seconds
    ], "lengths made to resemble LibriSpeech's"


def noise_corpus(folder, sizes, words):
    """A manifest of a clip for each (seconds, tokens), and a vocabulary of `words` words."""
    rows = []
    for index, (seconds, tokens) in enumerate(sizes):
        with wave.open(str(folder / f"{index}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(os.urandom(2 * round(16000 * seconds)))
        rows.append(
            f"{index}.wav\t{' '.join(f'w{(31 * index + 17 * at) % words}' for at in range(tokens))}\n"
        )
    (folder / "train.tsv").write_text("path\ttext\n" + "".join(rows))
    (folder / "words.txt").write_text("".join(f"w{word}\n" for word in range(words)))
    return {"data.train": folder / "train.tsv", "tokens": folder / "words.txt"}
