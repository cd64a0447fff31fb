"""The memory promise, with peaks read from outside the process.

VOXFIT_FULL=1 runs 200 random cases in place of 8, and 5,000 changing steps in place of 600.
"""

import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from safetensors.numpy import load_file
from support import (
    DEVICE,
    FULL,
    MIB,
    SMALL,
    arguments,
    column,
    metrics,
    noise_corpus,
    on_cpu_only,
    shared,
    voxfit,
    write_manifest,
)

TINY = "conformer-transducer-tiny"
CHOICES = {
    TINY: {
        "model.predictor": ["lstm", "stateless"],
        "model.joint": ["tanh", "relu"],
        "model.vocab_size": [0, 700],
    },
    "conformer-ctc-tiny": {"model.subsampling": [2, 4], "model.vocab_size": [0, 5000]},
    "conformer-transducer": {
        "model.layers": [1, 2],
        "model.subsampling_channels": [32, 64],
        "model.joint_width": [64, 160],
    },
    "conformer-ctc": {"model.layers": [1, 3], "model.subsampling_channels": [64, 128]},
    "kospeech-rnnt": {"model.layers": [1, 3], "model.width": [64, 128], "model.vocab_size": [300, 1000]},
}


def random_case(seed, folder):
    draw = random.Random(seed)
    recipe = list(CHOICES)[seed % len(CHOICES)]
    length = draw.choice([lambda: draw.uniform(0.3, 4), lambda: 0.3 + draw.expovariate(0.6), lambda: 2.0])
    sizes = [
        (seconds, draw.randint(0, int(4 * seconds)))
        for seconds in (length() for _ in range(draw.randint(4, 20)))
    ]
    valid = [(length(), 2) for _ in range(3)]
    if draw.random() < 0.6:  # one very long clip
        draw.choice([sizes, sizes, valid]).append((draw.uniform(25, 70), draw.randint(5, 100)))
    if draw.random() < 0.6:  # one very long transcript; CTC needs frames for it
        sizes.append((25, 300) if "ctc" in recipe else (draw.uniform(1, 6), draw.randint(500, 2000)))
    return recipe, draw, {
        **{key: draw.choice(values) for key, values in CHOICES[recipe].items()},
        "data.train": noise_corpus(folder, "train", sizes, seed),
        "data.valid": noise_corpus(folder, "valid", valid, seed),
        "tokens": "word",
        "precision": draw.choice(["fp32", "fp32", "bf16"]),
        "batch": draw.choice([3, 16, "10s", "100s"]),
        "threads": draw.choice([1, 2]),
        "decode.beam": draw.choice([1, 3]),
        **({} if "ctc" in recipe else {"decode.max_symbols": 1}),
        "epochs": 1,
        "save_every": 2,
    }  # fmt: skip


def assert_bound_holds_and_is_tight(run, bound, budget):
    assert run.peak_bytes <= bound <= budget
    assert bound - run.peak_bytes <= max(0.05 * run.peak_bytes, 48 * MIB)


@on_cpu_only
@pytest.mark.parametrize("seed", range(200 if FULL else 8))
def test_the_bound_holds_and_the_smallest_budget_is_exact(seed, tmp_path, record_property):
    recipe, draw, settings = random_case(seed, tmp_path)
    ample = voxfit("plan", recipe, settings).result
    smallest = ample["min_bytes"]
    base_and_state = sum(ample["parts"][part] for part in ("process", "weights", "gradients", "optimizer"))
    assert smallest <= base_and_state + 1.25 * ample["costliest"][0]["bytes"]

    voxfit("train", recipe, {**settings, "memory": smallest - 1, "out": tmp_path / "refused"}, status=3)
    assert not (tmp_path / "refused").exists()
    for budget in (smallest, smallest + int(draw.uniform(0.01, 1.3) * (ample["peak_bytes"] - smallest)) + 1):
        run = voxfit("train", recipe, {**settings, "memory": budget, "out": tmp_path / str(budget)})
        record_property("spare_mib", (run.result["plan"]["peak_bytes"] - run.peak_bytes) / MIB)
        assert "Out of memory" not in run.errors
        assert_bound_holds_and_is_tight(run, run.result["plan"]["peak_bytes"], budget)


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_the_first_steps_are_the_same_at_the_smallest_budget_and_at_16_gib(dropout, quick, tmp_path):
    if dropout and DEVICE == "cuda":
        pytest.skip("a GPU's attention dropout is equal only in distribution")
    settings = {**quick, "steps": 5, "precision": "fp32", "dropout": dropout, "schedule.warmup": 0}
    # Rounding may flip a ReLU. Adam's first steps follow each gradient's sign, and so would magnify that.
    settings["optimizer.name"] = "sgd"
    smallest = voxfit("plan", TINY, settings).result["min_bytes"]
    for memory in (smallest, "16GiB"):
        voxfit("train", TINY, {**settings, "memory": memory, "out": tmp_path / str(memory)})
    assert set(column(tmp_path / "16GiB", "micro_batches")) == {1}
    assert min(column(tmp_path / str(smallest), "micro_batches")) >= 4
    for key in ("loss", "grad_norm"):
        assert column(tmp_path / str(smallest), key) == pytest.approx(
            column(tmp_path / "16GiB", key), rel=1e-4
        )


def watch(command, run, until_step):
    """The process's peak so far, by the number of steps logged."""
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    peaks, step, read = {}, 0, 0
    while process.poll() is None:
        status = dict(
            line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
        )
        if (run / "metrics.jsonl").exists():
            with (run / "metrics.jsonl").open("rb") as log:
                log.seek(read)
                new = log.read()
            step, read = step + new.count(b"\n"), read + len(new)
        peaks[step] = max(peaks.get(step, 0), 1024 * int(status.get("VmHWM", "0").split()[0]))
        if until_step and step >= until_step:
            process.send_signal(signal.SIGTERM)
            assert process.wait() == 143
        time.sleep(0.02)
    return peaks


@on_cpu_only
def test_memory_stays_flat_through_changing_shapes_validation_saves_and_a_resume(tmp_path):
    steps = 5000 if FULL else 600
    draw = random.Random(0)
    sizes = [(draw.uniform(0.1, 2.5), draw.randint(0, 9)) for _ in range(150)]
    data = {
        "data.train": noise_corpus(tmp_path, "train", sizes),
        "data.valid": noise_corpus(tmp_path, "valid", sizes[:9]),
    }
    run = tmp_path / "run"
    settings = {**SMALL, **data, "out": run, "steps": steps, "batch": 5, "save_every": 20, "valid_every": 20}
    budget = voxfit("plan", TINY, settings).result["min_bytes"] + MIB
    command = arguments("train", TINY, {**settings, "memory": budget})
    before, after = watch(command, run, steps // 4), watch(command, run, None)

    assert column(run, "step") == list(range(1, steps + 1))
    assert max(column(run, "micro_batches")) > 1
    first, last = max(peak for step, peak in before.items() if step <= steps // 10), max(after.values())
    assert last <= budget
    assert last == pytest.approx(first, rel=0.01)


@on_cpu_only
@pytest.mark.parametrize("threads", [1, 8, 32])
def test_many_epochs_with_any_number_of_loaders_stay_flat_and_inside(threads, tmp_path):
    data = {"data.train": noise_corpus(tmp_path, "clip", [(0.5, 2)] * 8), "out": tmp_path / "run"}
    run = voxfit(
        "train",
        TINY,
        {**SMALL, **data, "threads": threads, "epochs": 200 if threads < 32 else 20, "batch": 8},
    )
    peaks = column(tmp_path / "run", "peak_bytes")
    assert run.peak_bytes <= run.result["plan"]["peak_bytes"]
    assert peaks[-1] - peaks[len(peaks) // 2] < 2 * MIB


def test_one_transcript_of_2000_tokens_among_200_clips_is_planned_for(tmp_path):
    data = {"data.train": noise_corpus(tmp_path, "clip", [(0.5, 2)] * 200 + [(10, 2000)])}
    settings = {**SMALL, **data, "epochs": 1, "batch": 32, "out": tmp_path / "run"}
    plan = voxfit("plan", TINY, settings).result
    assert plan["costliest"][0]["where"].endswith("clip.tsv:202")
    run = voxfit("train", TINY, {**settings, "memory": plan["min_bytes"]})
    assert sum(column(tmp_path / "run", "examples")) == 201
    assert (run.peak_bytes if DEVICE == "cpu" else max(column(tmp_path / "run", "peak_bytes"))) <= plan[
        "min_bytes"
    ]


@on_cpu_only
def test_a_clip_whose_whole_joint_is_four_times_the_budget_trains(tmp_path):
    data = {
        "data.train": noise_corpus(tmp_path, "clip", [(20, 150)]),
        "model.vocab_size": 4000,
        "model.joint_width": 32,
    }
    settings = {**SMALL, **data, "steps": 1, "augment.speeds": 1, "precision": "fp32"}
    budget = 500 * 151 * 4000 * 4 // 4
    assert (
        voxfit("train", TINY, {**settings, "memory": budget, "out": tmp_path / "tight"}).peak_bytes <= budget
    )
    refused = voxfit("train", TINY, {**settings, "memory": budget // 4, "out": tmp_path / "none"}, status=3)
    assert "clip.tsv:2 (20" in refused.errors


def test_evaluation_of_short_and_long_clips_has_one_peak_however_many_there_are(trained, tmp_path):
    noise_corpus(tmp_path, "clip", [(0.1, 1), (8, 20)])
    turns = ([("clip0.wav", "elm")] * 127 + [("clip1.wav", "oak " * 20)]) * 80
    few = {"data.valid": write_manifest(tmp_path / "few.tsv", turns[28:128]), "decode.beam": 1}
    budget = voxfit("eval", trained, {**few, "memory": 1}, status=3).result["min_bytes"] + 4 * MIB
    small = voxfit("eval", trained, {**few, "memory": budget})
    large = voxfit(
        "eval",
        trained,
        {**few, "data.valid": write_manifest(tmp_path / "all.tsv", turns), "memory": budget},
    )
    assert large.result["examples"] == 10240
    if DEVICE == "cpu":
        assert max(small.peak_bytes, large.peak_bytes) <= budget
        assert large.peak_bytes - small.peak_bytes < 6 * MIB


def test_memory_is_linear_in_the_length_of_a_recording(tmp_path):
    def activations(minutes):
        (tmp_path / "lengths.tsv").write_text(f"seconds\ttokens\n{60 * minutes}\t20\n")
        plan = voxfit(
            "plan", "conformer-transducer", {"data.lengths": tmp_path / "lengths.tsv", "memory": "900GiB"}
        )
        return plan.result["costliest"][0]["bytes"]

    assert activations(120) == pytest.approx(12 * activations(10), rel=0.05)


def test_a_card_is_planned_for_from_lengths_alone():
    settings = {
        "data.lengths": shared("lengths/librispeech-train-clean-100-sp.tsv"),
        "device": "cuda",
        "memory": "11GiB",
    }
    plan = voxfit("plan", "conformer-transducer", settings).result
    assert plan["fits"]
    assert plan["min_bytes"] < plan["peak_bytes"] == sum(plan["parts"].values()) <= 11 << 30
    speeds = [option["micro_batches"] for option in plan["budgets"]]
    assert speeds == sorted(speeds, reverse=True)
    assert speeds[-1] == 1


def test_the_last_rung_on_a_card_is_the_optimizer_in_host_memory(quick):
    settings = {**quick, "device": "cuda"}
    ample = voxfit("plan", TINY, settings).result
    assert not ample["optimizer_on_host"]
    assert voxfit("plan", TINY, {**settings, "memory": ample["min_bytes"]}).result["optimizer_on_host"]
    assert "host_memory=" in voxfit("plan", TINY, {**settings, "host_memory": "100MiB"}, status=3).errors


def test_fp16_lowers_its_loss_scale_without_losing_a_step_and_clips_the_true_gradient(quick, tmp_path):
    settings = {**quick, "dropout": 0, "model.ctc_weight": 50, "optimizer.clip": 1, "schedule.warmup": 0}
    for precision in ("fp32", "fp16"):
        voxfit("train", TINY, {**settings, "precision": precision, "out": tmp_path / precision})
    assert '"loss_scale": 65536' not in next(tmp_path.glob("fp16/checkpoints/*/state.json")).read_text()
    assert not any("skipped" in line for line in metrics(tmp_path / "fp16"))
    for key in ("loss", "grad_norm"):
        assert column(tmp_path / "fp16", key) == pytest.approx(column(tmp_path / "fp32", key), rel=2e-2)


def test_a_run_that_diverges_names_its_examples_and_keeps_finite_weights(quick):
    stopped = voxfit(
        "train", TINY, {**quick, "steps": 40, "optimizer.lr": 1e30, "schedule.warmup": 0}, status=1
    )
    assert "the loss is not finite for " + str(quick["data.train"]) + ":" in stopped.errors
    weights = load_file(max(quick["out"].glob("checkpoints/*/model.safetensors")))
    assert all(abs(value).max() < float("inf") for value in weights.values())
