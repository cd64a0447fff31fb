import json
import random
import subprocess
import time
import zlib

import pytest
from support import FULL, arguments, column, metrics, newest, on_cpu_only, voxfit
from test_doctor import with_tmpfs
from test_language_models import write_text
from worker_support import by_hand, finish, steps_in

RECIPE = "conformer-ctc-tiny"


@on_cpu_only
def test_a_run_that_is_killed_at_random_moments_ends_with_the_unbroken_runs_weights(tmp_path):
    """It saves after every step, which takes as long as the step, so many kills fall into a save."""
    kills = 100 if FULL else 6
    settings = {
        "data.train": write_text(tmp_path / "train.txt", 300),
        "model.layers": 2,
        "block": 32,
        "batch": 4,
        "dropout": 0.1,
    }
    settings |= {
        "steps": 12 * kills,
        "save_every": 1,
        "memory": "1GiB",
        "threads": 2,
        "keep_best": 2,
        "valid_every": 5,
    }
    settings |= {"data.valid": write_text(tmp_path / "valid.txt", 8)}
    voxfit("train", "gpt2-tiny", settings | {"out": tmp_path / "unbroken"})
    run, draw, in_a_save = tmp_path / "run", random.Random(7), 0
    for _ in range(kills):
        process = by_hand(arguments("train", "gpt2-tiny", settings | {"out": run}))
        reached = steps_in(run)
        while steps_in(run) <= reached and process.poll() is None:
            time.sleep(0.002)
        time.sleep(draw.uniform(0, 0.05))
        process.kill()
        status, errors = finish(process)
        assert status == -9, errors
        in_a_save += (run / "checkpoints" / ".incomplete").exists()
    print(f"{in_a_save} of {kills} kills fell into a save")
    voxfit("train", "gpt2-tiny", settings | {"out": run})
    assert column(run, "loss") == column(tmp_path / "unbroken", "loss")
    assert newest(run).read_bytes() == newest(tmp_path / "unbroken").read_bytes()
    assert sorted(file.name for file in run.glob("best/*")) == sorted(
        file.name for file in tmp_path.glob("unbroken/best/*")
    )


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    "name", ["model.safetensors", "optimizer.safetensors", "state.json", "checksums.json"]
)
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(name, quick):
    settings = quick | {"save_every": 3}
    voxfit("train", RECIPE, settings)
    losses, file = column(quick["out"], "loss"), newest(quick["out"], name)
    assert json.loads(file.with_name("checksums.json").read_text())["crc32"]["state.json"] == zlib.crc32(
        file.with_name("state.json").read_bytes()
    )
    file.unlink() if name == "checksums.json" else flip_a_byte(file)
    done = voxfit("train", RECIPE, settings)
    assert str(file) in done.errors
    assert "Going back to the checkpoint of step 3" in done.errors
    assert column(quick["out"], "loss") == pytest.approx(losses, rel=1e-2)
    assert (quick["out"] / "checkpoints" / "damaged-step-00000006").exists()


def test_a_run_without_a_sound_checkpoint_is_left_as_it_is(quick, corpus):
    voxfit("train", RECIPE, quick)
    flip_a_byte(newest(quick["out"]))
    before = {file: file.read_bytes() for file in quick["out"].rglob("*") if file.is_file()}
    assert "no sound checkpoint" in voxfit("train", RECIPE, quick | {"steps": 9}, status=2).errors
    assert (
        "no sound checkpoint"
        in voxfit("eval", quick["out"], {"data.valid": corpus["data.valid"]}, status=2).errors
    )
    assert before == {file: file.read_bytes() for file in quick["out"].rglob("*") if file.is_file()}


def test_a_disk_that_fills_during_the_second_save_keeps_the_first(quick, tmp_path):
    settings = quick | {"save_every": 3}
    voxfit("train", RECIPE, settings | {"out": tmp_path / "unbroken"})
    size = sum(file.stat().st_size for file in newest(tmp_path / "unbroken").parent.iterdir())
    (tmp_path / "disk").mkdir()
    script = f'"$@"; status=$?; cp -r {tmp_path / "disk" / "run"} {quick["out"]}; exit $status'
    line = [
        *with_tmpfs(tmp_path / "disk", size * 7 // 4),
        "sh",
        "-c",
        script,
        "-",
        *arguments("train", RECIPE, settings | {"out": tmp_path / "disk" / "run"}),
    ]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "No space left" in done.stderr
    assert [file.name for file in (quick["out"] / "checkpoints").iterdir()] == ["step-00000003"]
    assert "Resuming after step 3" in voxfit("train", RECIPE, settings).errors
    assert column(quick["out"], "loss") == pytest.approx(column(tmp_path / "unbroken", "loss"), rel=1e-2)


def test_a_last_validation_that_failed_is_made_up_for(quick, corpus, tmp_path):
    settings = quick | {"data.valid": corpus["data.valid"], "valid_every": 2, "average_best": 3}
    voxfit("train", RECIPE, settings)
    log, average = quick["out"] / "valid.jsonl", quick["out"] / "best" / "average.safetensors"
    lines, averaged = log.read_text().splitlines(keepends=True), average.read_bytes()
    for kept in (2, 3):
        log.write_text("".join(lines[:kept]))
        average.unlink()
        voxfit("train", RECIPE, settings)
        assert [line["step"] for line in metrics(quick["out"], "valid.jsonl")] == [2, 4, 6]
        assert average.read_bytes() == averaged
