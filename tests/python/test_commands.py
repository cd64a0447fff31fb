import fcntl
import json
import os
import pty
import shutil
import struct
import subprocess
import termios

import numpy as np
import pytest
from support import (
    MIB,
    SMALL,
    VOXFIT,
    WORDS,
    arguments,
    column,
    metrics,
    noise_corpus,
    voxfit,
    write_manifest,
    write_wav,
)

TINY = "conformer-transducer-tiny"
NO_MASKS = {"augment.freq_masks": 0, "augment.time_masks": 0, "augment.speeds": 1}
SMALL_LSTM = {"model.layers": 1, "model.width": 48, "model.predictor_width": 32, "model.joint_width": 32}


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        (TINY, SMALL),
        (TINY, {**SMALL, "model.predictor": "lstm", "model.joint": "relu", "precision": "fp16"}),
        ("conformer-ctc-tiny", {**SMALL, "precision": "bf16"}),
        (
            "kospeech-rnnt",
            {**SMALL_LSTM, "tokens": "word", "model.vocab_size": 20, "features.shift_ms": 20, "steps": 1200},
        ),
    ],
)
def test_a_model_learns_and_both_searches_read_it(recipe, settings, corpus, tmp_path):
    schedule = {
        "batch": 8,
        "steps": 300,
        "optimizer.lr": 5e-3,
        "schedule.warmup": 20,
        "schedule.decay": "cosine",
    }
    finished = voxfit("train", recipe, {**corpus, **NO_MASKS, **schedule, **settings, "out": tmp_path})
    assert finished.result["valid"]["wer"] < 0.1
    assert metrics(tmp_path, "valid.jsonl")[-1] == finished.result["valid"]
    # A bidirectional LSTM may spread a word so thinly over frames that greedy search never prefers it.
    for beam in (8,) if recipe == "kospeech-rnnt" else (1, 8):
        assert voxfit("eval", tmp_path, {"decode.beam": beam}).result["wer"] < 0.1


def test_metrics_have_a_line_for_each_step_and_an_epoch_uses_each_example_once(quick):
    del quick["steps"]
    voxfit("train", TINY, {**quick, "epochs": 1, "batch": "20s"})
    lines = metrics(quick["out"])
    assert [line["step"] for line in lines] == list(range(1, len(lines) + 1))
    stable = {"step", "loss", "grad_norm", "lr", "examples", "work", "seconds", "micro_batches", "peak_bytes"}
    assert all(line.keys() == stable and line["work"] <= 20 for line in lines)
    checked = voxfit("check", TINY, {"data.train": quick["data.train"]}).result
    assert checked["faults"] == []
    assert sum(column(quick["out"], "examples")) == checked["examples"] == 96
    assert sum(column(quick["out"], "work")) == pytest.approx(checked["seconds"])


@pytest.mark.parametrize(
    ("recipe", "least", "most"),
    [
        ("kospeech-rnnt", 18_789_376, 18_789_376),
        ("conformer-transducer", 29e6, 33e6),  # published: 30.7 M
        ("conformer-ctc", 25e6, 28e6),
    ],
)
def test_recipes_have_their_published_sizes(recipe, least, most, corpus):
    assert least <= voxfit("plan", recipe, {"data.train": corpus["data.train"]}).result["parameters"] <= most


def test_a_transcript_does_not_depend_on_the_other_files(trained, corpus):
    files = sorted(corpus["data.valid"].parent.glob("valid*.wav"))[:4]
    together = voxfit("transcribe", trained, {"precision": "fp32"}, *files).result["transcripts"]
    alone = [
        voxfit("transcribe", trained, {"precision": "fp32"}, file).result["transcripts"][0] for file in files
    ]
    assert together == alone
    assert [entry["path"] for entry in together] == list(map(str, files))


@pytest.mark.parametrize("kind", ["char", "bpe:30", "list", "hugging face"])
def test_every_kind_of_tokens_stays_with_the_run(kind, quick, tmp_path):
    tokens = kind
    if kind == "list":
        tokens = tmp_path / "words.txt"
        tokens.write_text("\n".join(WORDS))
    elif kind == "hugging face":
        tokens = tmp_path / "tokenizer.json"
        vocabulary = {word: index for index, word in enumerate([*WORDS, "[UNK]"])}
        model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"}
        tokens.write_text(
            json.dumps({"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": model})
        )
    voxfit("train", TINY, {**quick, "tokens": tokens, "steps": 1})
    if tokens != kind:
        tokens.unlink()
    moved = shutil.move(quick["out"], tmp_path / "moved")
    assert np.isfinite(
        voxfit("eval", moved, {"data.valid": quick["data.train"], "decode.beam": 1}).result["loss"]
    )


def test_a_yaml_recipe_builds_on_another(quick, tmp_path):
    recipe = tmp_path / "mine.yaml"
    recipe.write_text(
        f"base: {TINY}\nsteps: 2\noptimizer:\n  lr: 1e-4\nschedule.decay: constant\nschedule.warmup: 0\n"
    )
    del quick["steps"]
    voxfit("train", recipe, quick)
    assert column(quick["out"], "lr") == [1e-4, 1e-4]


def test_check_lists_every_fault_by_line_and_train_stops_on_them(tmp_path):
    write_wav(tmp_path / "good.wav", np.zeros(16000))
    write_wav(tmp_path / "short.wav", np.zeros(160))
    (tmp_path / "text.wav").write_text("not audio")
    rows = [
        ("good.wav", "a"),
        ("gone.wav", "a"),
        ("text.wav", "a"),
        ("short.wav", "a"),
        ("good.wav", "a b " * 20),
    ]
    data = {"data.train": write_manifest(tmp_path / "list.tsv", rows)}
    faults = voxfit("check", "conformer-ctc-tiny", data, status=2).result["faults"]
    assert [(fault["file"], fault["line"]) for fault in faults] == [
        (str(data["data.train"]), n) for n in (3, 4, 5, 6)
    ]
    for fault, cause in zip(faults, ["gone.wav", "text.wav", "10 ms", "40 tokens"], strict=True):
        assert cause in fault["message"]
    # More tokens than frames is no fault for a transducer.
    assert len(voxfit("train", TINY, {**data, "out": tmp_path / "run"}, status=2).result["faults"]) == 3
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.train": "absent.tsv"}, "absent.tsv"),
        ({"data.train": os.devnull}, os.devnull),
        ({"data.train": ""}, "data.train is not set"),
        ({"out": ""}, "out is not set"),
        ({"model.widht": 3}, 'Did you mean "model.width"'),
        ({"memory": "lots"}, "such as 8GiB"),
        ({"batch": "many"}, "600s"),
        ({"model.heads": 5}, "model.heads is 5"),
        ({"model.vocab_size": 3}, "need 7"),
        ({"tokens": "bpe:3"}, "cannot be learned"),
        ({"epochs": 2}, "only one of them"),
    ],
)
def test_bad_settings_give_status_2_and_the_cause(settings, message, quick):
    refused = voxfit("train", TINY, {**quick, **settings}, status=2)
    assert message in refused.errors
    assert message in refused.result["error"]


@pytest.mark.parametrize(
    ("content", "cause"), [("", "empty"), ("path\ttext\n", "no rows"), ("path\ttext\nx.wav\ta", "x.wav")]
)
@pytest.mark.parametrize("command", ["check", "plan", "train"])
def test_a_list_without_a_usable_row_gives_status_2(command, content, cause, quick, tmp_path):
    (tmp_path / "list.tsv").write_text(content)
    assert cause in voxfit(command, TINY, {**quick, "data.train": tmp_path / "list.tsv"}, status=2).errors


def test_an_unknown_recipe_suggests_the_nearest():
    assert 'Did you mean "kospeech-rnnt"' in voxfit("plan", "kospeech", status=2).errors


def test_too_small_a_budget_gives_status_3_and_one_that_works(quick):
    refused = voxfit("train", TINY, {**quick, "memory": "64MiB"}, status=3)
    assert not refused.result["fits"]
    assert not quick["out"].exists()
    enough = f"{-(-refused.result['min_bytes'] // MIB)}MiB"
    assert f"memory={enough}" in refused.errors
    assert voxfit("train", TINY, {**quick, "memory": enough}).result["step"] == 6


def test_silence_and_an_empty_transcript_give_finite_steps(quick, tmp_path):
    manifest = noise_corpus(tmp_path, "clip", [(1, 2), (1, 0), (0.04, 3)])
    write_wav(tmp_path / "clip0.wav", np.zeros(16000))
    voxfit("train", TINY, {**quick, "data.train": manifest})
    assert np.isfinite(column(quick["out"], "loss") + column(quick["out"], "grad_norm")).all()


def test_a_terminal_gets_a_bar_and_a_file_gets_plain_lines(quick, tmp_path):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    process = subprocess.Popen(arguments("train", TINY, quick), stderr=terminal, stdout=subprocess.DEVNULL)
    assert process.wait() == 0
    shown = b""
    os.set_blocking(screen, False)
    while b"100%" not in shown:
        shown += os.read(screen, 1 << 16)
    assert all(part in shown for part in (b"\r", b"loss", b"real time", b"iB", b"left"))
    assert "\r" not in voxfit("train", TINY, {**quick, "out": tmp_path / "other"}).errors


def test_the_demo_says_that_its_speech_is_synthetic():
    if shutil.which("espeak-ng") is None:
        pytest.skip("needs espeak-ng")
    done = subprocess.run([*VOXFIT, "demo", "steps=3"], capture_output=True, text=True, check=True)
    assert "synthetic" in done.stdout
    assert "heard" in done.stdout
    assert "peak, at most" in done.stderr
