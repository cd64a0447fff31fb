"""What the benchmarks share."""

import json
import os
import random
import subprocess
import sys
import wave
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
VOXFIT = str(Path(sys.executable).with_name("voxfit"))
MIB = 1 << 20

sys.path += [str(ROOT / "build/tests/cpp"), str(ROOT / "build/peers")]


def run(command):
    """The JSON that a command prints, and its peak resident set as the kernel counted it.

    A child's peak starts from its parent's, so the caller must not have imported PyTorch.
    """
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{command} failed: {output.decode()}")
    return json.loads(output), usage.ru_maxrss * 1024


def voxfit(command, recipe, settings):
    return run([VOXFIT, command, recipe, *(f"{key}={value}" for key, value in settings.items()), "--json"])


def steps_of(run_folder):
    return [json.loads(line) for line in (run_folder / "metrics.jsonl").read_text().splitlines()]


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
