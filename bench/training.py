"""Whole steps from audio files, with their memory."""

import statistics
import tempfile
from pathlib import Path

import measure


def time_recipe(recipe, sizes, words, settings):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = measure.noise_corpus(folder, sizes, words)
        trained, resident = measure.voxfit("train", recipe, {**data, **settings, "out": folder / "run"})
        steps = measure.steps_of(folder / "run")[1:]
    plan = trained["plan"]
    peak = resident if plan["device"] == "cpu" else max(step["peak_bytes"] for step in steps)
    print(
        f"  {recipe:<27}{plan['precision']}  batch {settings['batch']:<5}"
        f"{statistics.median(step['seconds'] for step in steps):8.3f} s a step"
        f"{statistics.median(step['work'] / step['seconds'] for step in steps):9.1f}x real time"
        f"{plan['micro_batches']:5.1f} micro-batches  "
        f"peak {peak / measure.MIB:.0f} of {plan['peak_bytes'] / measure.MIB:.0f} MiB"
    )


def report(device):
    on_cpu = device == "cpu"
    print("\nTraining steps")
    common = {"device": device, "steps": 3 if on_cpu else 20}
    time_recipe(
        "kospeech-rnnt",
        [(16, 55)] * 4,
        4999,
        {**common, "batch": 4, "memory": "1536MiB" if on_cpu else "2GiB"},
    )
    sizes, _ = measure.librispeech_sizes(64 if on_cpu else 1000)
    for recipe in ("conformer-transducer", "conformer-ctc", "conformer-transducer-tiny"):
        time_recipe(recipe, sizes, 499, {**common, "batch": "100s" if on_cpu else "600s"})
