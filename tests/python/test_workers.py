"""Several workers train as one does."""

import json
import sys

import numpy as np
import pytest
import safetensors.numpy
from support import FULL, SMALL, arguments, column, metrics, noise_corpus, voxfit
from test_language_models import write_text
from test_paraformer import SIZES as PARAFORMER
from test_speakers import SIZES as ECAPA
from test_speakers import write_voices
from worker_support import EXACT, by_hand, finish, free_port, torchrun

GPT2 = {"model.layers": 2, "model.width": 32, "block": 32}


@pytest.fixture
def families(corpus, tmp_path):
    hotwords = {
        "model.variant": "seaco",
        "model.hotword_decoder.layers": 1,
        "model.hotword_decoder.hidden": 32,
    }
    voices = {
        "data.train": write_voices(tmp_path / "train", range(100, 300, 40), 5),
        "data.valid": write_voices(tmp_path / "valid", [150, 250], 3),
    }
    text = {
        "data.train": write_text(tmp_path / "train.txt", 300),
        "data.valid": write_text(tmp_path / "valid.txt", 30),
    }
    return {
        "conformer-transducer-tiny": SMALL | corpus,
        "conformer-ctc-tiny": SMALL | corpus,
        "paraformer-tiny": PARAFORMER | corpus | hotwords,
        "gpt2-tiny": GPT2 | text | {"dropout": 0.1},
        # With the published recipe's SGD. Under Adam, with groups of 4, rounding grows to 1e-3 in 5 steps.
        "ecapa-tiny": ECAPA
        | voices
        | {"batch": 24, "model.norm_group": 8, "loss.margin_end": 0}
        | {"optimizer.name": "sgd", "optimizer.lr": 1e-3},
    }


def assert_same_curve(run, alone, tolerance=1e-3):
    for key in ("step", "examples", "lr", "loss", "grad_norm"):
        assert column(run, key) == pytest.approx(column(alone, key)[: len(metrics(run))], rel=tolerance), key


@pytest.mark.parametrize(
    "recipe",
    ["conformer-transducer-tiny", "conformer-ctc-tiny", "paraformer-tiny", "gpt2-tiny", "ecapa-tiny"],
)
def test_a_run_begun_on_two_workers_ends_on_three_with_the_curve_of_one(recipe, families, tmp_path):
    settings = families[recipe] | EXACT
    alone = voxfit("train", recipe, settings | {"out": tmp_path / "1", "steps": 10}).result
    voxfit("train", recipe, settings | {"out": tmp_path / "2", "steps": 5, "devices": 2})
    ended = voxfit("train", tmp_path / "2", {"device": "cpu", "steps": 10, "devices": 3}).result
    assert ended["plan"]["workers"] == 3
    assert len(metrics(tmp_path / "2")) == 10
    assert_same_curve(tmp_path / "2", tmp_path / "1")
    assert ended["valid"] == pytest.approx(alone["valid"], rel=1e-3)
    if FULL:
        voxfit("train", recipe, settings | {"out": tmp_path / "3", "steps": 5, "devices": 3})
        assert_same_curve(tmp_path / "3", tmp_path / "1")


@pytest.mark.parametrize("workers", [2, 3, 8] if FULL else [3])
def test_seven_clips_are_each_used_once_by_any_number_of_workers(workers, tmp_path):
    settings = (
        SMALL
        | EXACT
        | {
            "data.train": noise_corpus(tmp_path, "clip", [(0.5 + clip / 4, 2) for clip in range(7)]),
            "batch": 5,
            "epochs": 2,
        }
    )
    voxfit("train", "conformer-ctc-tiny", settings | {"out": tmp_path / "1"})
    voxfit("train", "conformer-ctc-tiny", settings | {"out": tmp_path / "many", "devices": workers})
    assert column(tmp_path / "many", "examples") == [5, 2, 5, 2]
    assert_same_curve(tmp_path / "many", tmp_path / "1")


def tensors_of(run, name):
    return safetensors.numpy.load_file(max(run.glob(f"checkpoints/step-*/{name}.safetensors")))


def test_a_sharded_optimizer_fits_where_a_whole_one_does_not_and_saves_the_same(tmp_path):
    """The model is large enough for several buckets, and a block is recomputed."""
    settings = EXACT | {"model.layers": 4, "model.width": 512, "block": 32, "batch": 4, "optimizer.lr": 1e-4}
    settings |= {"data.train": write_text(tmp_path / "train.txt", 100)}
    voxfit("train", "gpt2-tiny", settings | {"out": tmp_path / "1", "steps": 4})
    refused = voxfit(
        "train",
        "gpt2-tiny",
        settings | {"out": tmp_path / "2", "steps": 2, "devices": 2, "memory": "100MiB"},
        status=3,
    ).result
    for steps in (2, 4):
        budget = {"memory": refused["min_bytes"] + (8 << 20)}
        done = voxfit(
            "train", "gpt2-tiny", settings | budget | {"out": tmp_path / "2", "steps": steps, "devices": 2}
        )
        assert done.result["plan"]["optimizer_sharded"]
        assert done.peak_bytes <= budget["memory"]
    assert_same_curve(tmp_path / "2", tmp_path / "1")
    whole, sharded = tensors_of(tmp_path / "1", "optimizer"), tensors_of(tmp_path / "2", "optimizer")
    assert whole.keys() == sharded.keys()
    assert all(
        np.linalg.norm(sharded[name] - own) <= 1e-3 * np.linalg.norm(own) for name, own in whole.items()
    )


def test_unequal_workers_under_srun_train_as_one(quick, tmp_path):
    settings = quick | EXACT | {"batch": 24, "save_every": 1}
    voxfit("train", "conformer-transducer-tiny", settings | {"out": tmp_path / "1"})
    slurm = {
        "SLURM_STEP_NUM_TASKS": 2,
        "SLURM_STEP_TASKS_PER_NODE": 2,
        "SLURM_NODEID": 0,
        "SLURM_STEP_NODELIST": "node[01]",
    }
    slurm |= {"SLURM_JOB_ID": 1, "MASTER_PORT": free_port()}
    workers = [
        by_hand(
            arguments("train", "conformer-transducer-tiny", settings | own),
            slurm | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
        )
        for rank, own in enumerate([{"memory": "4GiB", "threads": 2}, {"memory": "1GiB", "threads": 1}])
    ]
    assert [finish(worker)[0] for worker in workers] == [0, 0]
    assert_same_curve(quick["out"], tmp_path / "1")
    assert sorted(file.name for file in (quick["out"] / "checkpoints").iterdir()) == [
        "step-00000005",
        "step-00000006",
    ]


def test_a_peers_batch_is_multiplied_by_the_workers_once(tmp_path):
    (tmp_path / "config.json").write_text(
        json.dumps({"n_layer": 1, "n_embd": 16, "n_head": 2, "vocab_size": 30})
    )
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\n")
    file = tmp_path / "arguments.json"
    given = {
        "config_name": str(tmp_path / "config.json"),
        "tokenizer_name": str(tmp_path / "vocab.txt"),
        "train_file": str(write_text(tmp_path / "train.txt", 100)),
    }
    file.write_text(
        json.dumps(
            given | {"output_dir": str(tmp_path / "run"), "per_device_train_batch_size": 3, "block_size": 16}
        )
    )
    assert (
        finish(
            torchrun(
                ["--standalone", "--nproc-per-node=2"],
                arguments("train", file, {"device": "cpu", "steps": 2}),
            )
        )[0]
        == 0
    )
    voxfit("train", file, {"steps": 4})
    assert column(tmp_path / "run", "examples") == [6] * 4


def test_all_skip_a_step_that_is_not_finite_on_one(tmp_path):
    """One token's embedding is NaN, and only one block has it; then all do."""
    settings = (
        GPT2
        | EXACT
        | {
            "model.tied": False,
            "batch": 4,
            "data.train": write_text(tmp_path / "train.txt", 30),
            "model.vocab_size": 50,
        }
    )
    voxfit("train", "gpt2-tiny", settings | {"out": tmp_path / "sound", "steps": 1})
    weights = tensors_of(tmp_path / "sound", "model")
    weights["wte.weight"][49] = np.nan
    safetensors.numpy.save_file(weights, tmp_path / "poisoned.safetensors")
    for name, poisoned, status in [("once", [5], 0), ("always", range(24), 1)]:
        rows = [{"input_ids": [49 if block in poisoned else 1] + [2] * 31} for block in range(24)]
        (tmp_path / "ids.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        own = {
            "data.train": tmp_path / "ids.jsonl",
            "weights": tmp_path / "poisoned.safetensors",
            "out": tmp_path / name,
            "steps": 6,
            "devices": 2,
        }
        done = voxfit("train", tmp_path / "sound", own | {"device": "cpu"}, status=status)
        assert sum("skipped" in line for line in metrics(tmp_path / name)) == (1 if name == "once" else 5)
        assert "block 6" in done.errors
        assert np.isfinite(tensors_of(tmp_path / name, "model")["ln_f.weight"]).all()


FAILING_WORKER = """
import json, os, sys
from voxfit.workers import place, team
own = team.Team(place.find(os.environ), team.Needs("cpu"))
sys.path.insert(0, sys.argv[1])
import voxfit_probe
os._exit(voxfit_probe.train_with_a_failure(sys.argv[2], own, int(sys.argv[3]) if own.rank == 1 else 0))
"""


def test_memory_that_runs_out_on_one_worker_in_its_backward_pass_loses_nothing(tmp_path):
    from peer_support import settings_of, voxfit_probe

    settings = (
        SMALL
        | EXACT
        | {"model.width": 192, "data.train": noise_corpus(tmp_path, "clip", [(1, 2)] * 8), "steps": 3}
    )
    voxfit("train", "conformer-ctc-tiny", settings | {"out": tmp_path / "1"})
    recipe = json.dumps(
        settings_of("conformer-ctc-tiny") | settings | {"epochs": None, "out": tmp_path / "2"}, default=str
    )
    folder = voxfit_probe.__file__.rpartition("/")[0]
    line = [sys.executable, "-c", FAILING_WORKER, folder, recipe, "150"]
    status, errors = finish(torchrun(["--standalone", "--nproc-per-node=2"], line))
    assert status == 0, errors
    assert "Doing the step again" in errors
    assert_same_curve(tmp_path / "2", tmp_path / "1")


def test_workers_with_different_settings_are_refused(quick):
    port = free_port()
    place = {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    workers = [
        by_hand(
            arguments("train", "conformer-ctc-tiny", quick | EXACT | {"seed": rank}), place | {"RANK": rank}
        )
        for rank in range(2)
    ]
    (first, first_errors), (second, second_errors) = map(finish, workers)
    assert (first, second) == (1, 2)
    for errors in (first_errors, second_errors):
        assert "Worker 1 on" in errors
        assert "seed differs" in errors
