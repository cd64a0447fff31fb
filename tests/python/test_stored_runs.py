"""Runs in every released format still open, give the same results, and resume.

A folder in stored_runs/ was made by three steps on the clips below, and is never made again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import column, voxfit, write_manifest, write_wav

STORED = Path(__file__).with_name("stored_runs")


def sweeps(folder):
    time = np.arange(8000) / 16000
    for index in range(3):
        write_wav(folder / f"{index}.wav", 0.5 * np.sin(2 * np.pi * 2000 * (index + 1) * time**2))
    return write_manifest(folder / "sweeps.tsv", [("0.wav", "low"), ("1.wav", "low high"), ("2.wav", "high")])


@pytest.mark.parametrize("name", sorted(folder.name for folder in STORED.iterdir()))
def test_a_stored_run_evaluates_as_it_did_and_resumes(name, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    data = {"data.train": sweeps(tmp_path), "data.valid": tmp_path / "sweeps.tsv", "precision": "fp32"}
    then = json.loads((run / "valid.jsonl").read_text())
    assert voxfit("eval", run, data).result["loss"] == pytest.approx(then["loss"], rel=1e-3)
    assert "Resuming after step 3" in voxfit("train", run, {**data, "steps": 4}).errors
    assert column(run, "step") == [1, 2, 3, 4]
    assert column(run, "loss")[3] == pytest.approx(then["loss"], rel=1e-3)
