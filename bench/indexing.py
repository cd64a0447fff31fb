"""How fast a corpus is measured, beside FunASR's scp2jsonl if that can be imported, and how the cost grows.

Each figure is for the whole of `voxfit check`, which also tokenizes the texts, less its cost on a single row.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import measure


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int

    def __sub__(self, start_up):
        return Cost(self.seconds - start_up.seconds, self.cpu_seconds - start_up.cpu_seconds, self.peak_bytes)

    def __str__(self):
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU), {self.peak_bytes // measure.MIB} MiB"


def cost_of(command):
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{command} failed")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def kaldi_folder(folder, files, rows):
    """The rows go round the files, so that a million of them need no million files."""
    folder.mkdir()
    with (folder / "wav.scp").open("w") as audio, (folder / "text").open("w") as text:
        for row in range(rows):
            audio.write(f"utterance-{row} {files[row % len(files)]}\n")
            text.write(f"utterance-{row} {' '.join(f'w{(31 * row + 17 * at) % 499}' for at in range(12))}\n")
    return folder


def check(corpus, afresh=True):
    if afresh:
        shutil.rmtree(os.environ["VOXFIT_CACHE"], ignore_errors=True)
    return cost_of([measure.VOXFIT, "check", "conformer-transducer-tiny", f"data.train={corpus}"])


def scp2jsonl(corpus):
    program = "funasr.datasets.audio_datasets.scp2jsonl"
    lists = f'++scp_file_list=["{corpus}/wav.scp","{corpus}/text"]'
    outputs = [f"++jsonl_file_out={corpus}/out.jsonl", f"hydra.run.dir={corpus}"]
    return cost_of([sys.executable, "-m", program, lists, *outputs])


def least(run, corpus):
    return min((run(corpus) for _ in range(3)), key=lambda cost: cost.cpu_seconds)


def compare(folder, files, rows):
    one, many = kaldi_folder(folder / "one", files, 1), kaldi_folder(folder / "many", files, rows)
    start_up = least(check, one)
    own = least(check, many) - start_up
    print(f"\nMeasuring {rows:,} rows of {files[0].suffix} files\n  voxfit: {own}")
    if importlib.util.find_spec("funasr") is not None:
        peer = least(scp2jsonl, many) - least(scp2jsonl, one)
        print(f"  scp2jsonl: {peer}")
        by_wall, by_cpu = peer.seconds / own.seconds, peer.cpu_seconds / own.cpu_seconds
        print(f"  {by_wall:.1f} times as fast, {by_cpu:.1f} by CPU time")
    return start_up


def report(audio=None):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["VOXFIT_CACHE"] = str(folder / "cache")
        if audio is not None:
            compare(folder, audio, 20_000)
            return
        measure.noise_corpus(
            folder, [(2 + clip % 6, 0) for clip in range(2000)], 1
        )  # AISHELL-1 has about 4.5 s
        files = sorted(folder.glob("*.wav"))
        start_up = compare(folder, files, 20_000)
        for rows in (100_000, 1_000_000):
            corpus = kaldi_folder(folder / str(rows), files, rows)
            print(f"\n{rows:,} rows\n  measuring: {check(corpus) - start_up}")
            print(f"  reopening: {check(corpus, afresh=False) - start_up}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "audio", nargs="*", type=Path, help="compare on these files: at least 256 for each core"
    )
    report([file.absolute() for file in parser.parse_args().audio] or None)
