import json
import shutil
import signal
import subprocess
import time

import pytest
from support import DEVICE, arguments, column, metrics, newest, noise_corpus, voxfit

TINY = "conformer-transducer-tiny"


def start(settings, until_step, recipe=TINY):
    process = subprocess.Popen(arguments("train", recipe, settings), stderr=subprocess.DEVNULL)
    log = settings["out"] / "metrics.jsonl"
    while not log.exists() or log.read_text().count("\n") < until_step:
        assert process.poll() is None
        time.sleep(0.005)
    return process


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)]
)
def test_a_stopped_run_goes_on_as_if_unbroken(stop, status, quick, tmp_path):
    # A GPU's attention adds in no fixed order.
    settings = {**quick, "steps": 120, "save_every": 7, "precision": "fp32"}
    voxfit("train", TINY, {**settings, "out": tmp_path / "unbroken"})
    process = start(settings, until_step=10)
    process.send_signal(stop)
    time.sleep(0.001)
    process.send_signal(stop)  # as `timeout` does
    assert process.wait() == status
    saved = json.loads(newest(quick["out"], "state.json").read_text())["step"]
    assert saved == len(metrics(quick["out"])) if stop != signal.SIGKILL else saved % 7 == 0

    assert f"Resuming after step {saved}" in voxfit("train", quick["out"]).errors
    assert column(quick["out"], "step") == list(range(1, 121))
    assert column(quick["out"], "loss") == pytest.approx(
        column(tmp_path / "unbroken", "loss"), rel=0 if DEVICE == "cpu" else 1e-2, abs=0
    )
    if DEVICE == "cpu":
        assert (
            newest(quick["out"], "model.safetensors").read_bytes()
            == newest(tmp_path / "unbroken", "model.safetensors").read_bytes()
        )
    assert len(list((quick["out"] / "checkpoints").iterdir())) == 2


def test_a_run_goes_on_under_another_budget_with_the_same_curve(quick, tmp_path):
    settings = {**quick, "precision": "fp32", "schedule.decay": "constant", "schedule.warmup": 4}
    settings |= {"dropout": 0} if DEVICE == "cuda" else {}
    voxfit("train", TINY, {**settings, "out": tmp_path / "unbroken"})
    voxfit("train", TINY, {**settings, "steps": 3})
    smallest = voxfit("train", TINY, {**settings, "memory": 1}, status=3).result["min_bytes"]
    voxfit("train", TINY, {**settings, "memory": smallest})
    assert column(quick["out"], "micro_batches")[-1] > 1
    for key in ("loss", "grad_norm", "lr"):
        assert column(quick["out"], key) == pytest.approx(column(tmp_path / "unbroken", key), rel=1e-3)


def test_changed_data_or_a_changed_model_is_refused_and_nothing_is_touched(quick, tmp_path):
    voxfit("train", TINY, quick)
    before = {file: file.read_bytes() for file in quick["out"].rglob("*.*")}
    other = noise_corpus(tmp_path, "other", [(1, 2)] * 3)
    assert (
        "is not the data"
        in voxfit("train", TINY, {**quick, "steps": 9, "data.train": other}, status=2).errors
    )
    assert "model.heads=4" in voxfit("train", TINY, {**quick, "steps": 9, "model.heads": 2}, status=2).errors
    assert (
        "already trained"
        not in voxfit("train", quick["out"], {"data.train": other, "out": tmp_path / "next"}).errors
    )
    assert voxfit("train", TINY, quick).result["step"] == 6
    assert {file: file.read_bytes() for file in quick["out"].rglob("*.*")} == before


def test_a_run_as_the_recipe_lends_its_weights(trained, tmp_path):
    voxfit("train", trained, {"out": tmp_path, "steps": 1})
    assert column(tmp_path, "loss")[0] < column(trained, "loss")[0] / 2


def test_lent_weights_survive_a_kill_before_the_first_save(trained, tmp_path):
    process = start({"out": tmp_path, "steps": 100_000, "save_every": 100_000}, until_step=1, recipe=trained)
    process.kill()
    process.wait()
    first = column(tmp_path, "loss")[0]
    voxfit("train", tmp_path, {"steps": 1})
    assert column(tmp_path, "loss") == pytest.approx([first], rel=1e-3)


def test_a_run_killed_before_its_first_save_can_start_again_with_other_tokens(quick):
    process = start({**quick, "steps": 100_000, "save_every": 100_000}, until_step=1)
    process.kill()
    process.wait()
    voxfit("train", TINY, {**quick, "tokens": "bpe:30"})
    assert [file.name for file in quick["out"].glob("tokens*")] == ["tokens.model"]
    assert column(quick["out"], "step") == [1, 2, 3, 4, 5, 6]


def test_two_runs_cannot_share_a_folder(quick):
    process = start({**quick, "steps": 100_000}, until_step=1)
    try:
        assert "another run is training" in voxfit("train", TINY, quick, status=2).errors
    finally:
        process.kill()
        process.wait()


def test_a_folder_of_other_work_is_not_overwritten(quick):
    quick["out"].mkdir()
    (quick["out"] / "metrics.jsonl").write_text("mine\n")
    assert "not a voxfit run" in voxfit("train", TINY, quick, status=2).errors
    assert (quick["out"] / "metrics.jsonl").read_text() == "mine\n"


def test_a_checkpoint_that_is_cut_short_is_named(quick):
    voxfit("train", TINY, quick)
    weights = newest(quick["out"], "model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-100])
    assert (
        f"{weights}: " in voxfit("eval", quick["out"], {"data.valid": quick["data.train"]}, status=2).errors
    )


def test_lent_weights_survive_a_first_save_that_failed(trained, tmp_path):
    voxfit("train", trained, {"out": tmp_path, "steps": 1})
    first = column(tmp_path, "loss")
    shutil.rmtree(tmp_path / "checkpoints")
    voxfit("train", tmp_path)
    assert column(tmp_path, "loss") == pytest.approx(first, rel=1e-2)
