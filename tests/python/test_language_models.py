import json
import random

import pytest
from support import DEVICE, MIB, WORDS, column, metrics, on_cpu_only, only_when_full, shared, voxfit

SIZES = {"model.layers": 2, "model.width": 32, "model.positions": 64, "threads": 2}


def write_text(file, lines):
    draw = random.Random(lines)
    file.write_text("".join(" ".join(draw.sample(WORDS, 4)) + "\n" for _ in range(lines)))
    return file


@pytest.fixture
def settings(tmp_path):
    return SIZES | {
        "data.train": write_text(tmp_path / "train.txt", 300),
        "out": tmp_path / "run",
        "block": 32,
        "batch": 8,
    }


@pytest.fixture(scope="module")
def trained_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    voxfit(
        "train",
        "gpt2-tiny",
        SIZES
        | {
            "data.train": write_text(folder / "train.txt", 300),
            "out": folder / "run",
            "steps": 200,
            "optimizer.lr": 0.01,
        },
    )
    return folder / "run"


def generated(run, settings, *prompts):
    return [
        own["text"]
        for own in voxfit("generate", run, {"decode.tokens": 40} | settings, *prompts).result["texts"]
    ]


def test_it_learns_to_spell_and_samples_by_its_seed(trained_model):
    greedy = generated(trained_model, {}, "bir", "ash ce")
    assert greedy[0].startswith("birch")
    assert greedy[1].startswith("ash cedar")
    assert generated(trained_model, {"decode.temperature": 1, "decode.top_k": 1}, "bir") == greedy[:1]
    assert (
        generated(trained_model, {"decode.temperature": 1, "decode.top_p": 0.01, "prompt": "bir"})
        == greedy[:1]
    )
    drawn = [generated(trained_model, {"decode.temperature": 1, "seed": seed}, "bir") for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]


def test_generating_ends_at_the_last_position(trained_model):
    assert [len(text) for text in generated(trained_model, {"decode.tokens": 500}, "a", "ash " * 15)] == [
        64,
        64,
    ]
    assert "room for 63" in voxfit("generate", trained_model, {}, "ash " * 16, status=2).errors
    assert "voxfit generate" in voxfit("transcribe", trained_model, {}, "a.wav", status=2).errors


def test_faults_in_ids_are_named_by_line(settings, tmp_path):
    rows = [
        {"text": "ash oak"},
        {"input_ids": [1, 2, 99]},
        {"input_ids": [[1, 2, 3]]},
        {"input_ids": [-1]},
        {"txet": "a"},
    ]
    (tmp_path / "ids.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for command in ("check", "train"):
        faults = voxfit(
            command, "gpt2-tiny", settings | {"data.train": tmp_path / "ids.jsonl"}, status=2
        ).result["faults"]
        assert [fault["line"] for fault in faults] == [2, 3, 4, 5]
        assert "holds 99" in faults[0]["message"]
        assert "a dimension too many" in faults[1]["message"]
    assert "only 64 positions" in voxfit("train", "gpt2-tiny", settings | {"block": 65}, status=2).errors
    assert (
        "fewer than one block"
        in voxfit(
            "train", "gpt2-tiny", settings | {"data.train": write_text(tmp_path / "short.txt", 1)}, status=2
        ).errors
    )


def test_text_reads_the_same_however_it_was_saved(settings, tmp_path):
    clean = settings["data.train"].read_text()
    (tmp_path / "windows.txt").write_bytes(b"\xef\xbb\xbf" + clean.rstrip().replace("\n", "\r\n").encode())
    (tmp_path / "lines.jsonl").write_text(
        "".join(json.dumps({"id": 1, "text": line}) + "\n" for line in clean.splitlines(keepends=True))
    )
    losses = []
    for name in ("train.txt", "windows.txt", "lines.jsonl"):
        voxfit(
            "train",
            "gpt2-tiny",
            settings | {"data.train": tmp_path / name, "out": tmp_path / f"{name}-run", "steps": 3},
        )
        losses.append(column(tmp_path / f"{name}-run", "loss"))
    assert losses[0] == losses[1] == losses[2]


@pytest.mark.parametrize("change", [{"block": 16}, {"block": 48, "batch": 3}, {"batch": "100tok"}])
def test_a_resume_with_another_block_or_batch_keeps_its_place(change, settings):
    settings |= {"schedule.decay": "linear", "schedule.warmup": 0, "schedule.floor": 0, "optimizer.lr": 1e-3}
    blocks = voxfit("check", "gpt2-tiny", settings).result["examples"]
    voxfit("train", "gpt2-tiny", settings | {"steps": 9})
    done = voxfit("train", "gpt2-tiny", settings | {"epochs": 1} | change)
    assert all(f"{key} changes from" in done.errors for key in change)
    assert metrics(settings["out"])[9]["lr"] == pytest.approx(1e-3 * (1 - 72 / blocks), rel=0.02)
    assert 0 <= 32 * blocks - sum(column(settings["out"], "work")) < change.get("block", 32)


@on_cpu_only
def test_validation_takes_the_same_memory_for_100_blocks_and_for_10000(trained_model, tmp_path):
    """The lowest of three counts: the first tokenizes, and the kernel maps libraries' pages unevenly."""
    peaks = []
    for blocks in (100, 10_000):
        text = write_text(tmp_path / f"{blocks}.txt", 4 * blocks)
        runs = [voxfit("eval", trained_model, {"data.valid": text}) for _ in range(3)]
        assert runs[0].result["examples"] >= blocks
        peaks.append(min(run.peak_bytes for run in runs))
    assert peaks[1] == pytest.approx(peaks[0], abs=2 * MIB)


@only_when_full
def test_a_gigabyte_of_text_is_indexed_in_under_1_gib(tmp_path):
    part = (shared("wikitext-2") / "valid.txt").read_bytes()
    with (tmp_path / "large.txt").open("wb") as file:
        while file.tell() < 10**9:
            file.write(part)
    done = voxfit("check", "gpt2", {"data.train": tmp_path / "large.txt"})
    print(done.peak_bytes / MIB, done.result)
    assert done.result["examples"] * 1024 > 10**9 / 5
    assert done.peak_bytes < 1024 * MIB


@only_when_full
def test_the_reported_model_trains_validates_and_resumes_in_3_gib(tmp_path):
    lines = (shared("sanguo-yanyi") / "sanguo.txt").read_text(encoding="utf-8").splitlines(keepends=True)
    (tmp_path / "valid.txt").write_text("".join(lines[:30]), encoding="utf-8")
    settings = {
        "tokens": shared("bert-base-chinese") / "vocab.txt",
        "data.train": shared("sanguo-yanyi") / "sanguo.txt",
        "data.valid": tmp_path / "valid.txt",
        "block": 512,
        "batch": 12,
        "memory": "3GiB",
        "out": tmp_path / "run",
    }
    assert voxfit("plan", "gpt2", settings | {"model.positions": 512}).result["parameters"] == 101_675_520
    for steps in (1, 3):
        done = voxfit("train", "gpt2", settings | {"steps": steps})
        print(done.peak_bytes / MIB, done.result, metrics(tmp_path / "run"))
        assert DEVICE != "cpu" or done.peak_bytes <= done.result["plan"]["peak_bytes"] <= 3072 * MIB
    assert [line["step"] for line in metrics(tmp_path / "run", "valid.jsonl")] == [1, 3]


def test_padding_in_ready_ids_is_left_out_and_masked_labels_are_named(settings, tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\n")
    settings |= {"data.train": tmp_path / "ids.jsonl", "tokens": tmp_path / "vocab.txt"}
    padded = {
        "input_ids": [1] * 16 + [0] * 48,
        "attention_mask": [1] * 16 + [0] * 48,
        "labels": [1] * 16 + [-100] * 48,
    }
    settings["data.train"].write_text((json.dumps(padded) + "\n") * 10)
    assert voxfit("check", "gpt2-tiny", settings).result["examples"] == 5
    settings["data.train"].write_text(json.dumps(padded | {"labels": [-100] * 64}) + "\n")
    assert "labels differs" in voxfit("check", "gpt2-tiny", settings, status=2).result["faults"][0]["message"]
