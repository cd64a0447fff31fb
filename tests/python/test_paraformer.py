import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from support import (
    DEVICE,
    MIB,
    VOXFIT,
    column,
    metrics,
    noise_corpus,
    only_when_full,
    shared,
    voxfit,
    write_manifest,
)

SIZES = {"model.layers": 2, "model.width": 32, "model.hidden": 64, "model.decoder.hidden": 64, "threads": 2}


@pytest.fixture(scope="module")
def model(corpus, tmp_path_factory):
    """A FunASR folder of a BiCif model that has learned the whistled words."""
    folder = tmp_path_factory.mktemp("paraformer")
    settings = (
        SIZES | corpus | {"model.variant": "bicif", "out": folder / "run", "steps": 250, "augment.speeds": 1}
    )
    done = voxfit("train", "paraformer-tiny", settings | {"augment.time_masks": 0, "augment.freq_masks": 0})
    assert done.result["valid"]["wer"] < 0.1
    voxfit("export", folder / "run", {"out": folder / "model"})
    return folder / "model"


def weights_of(run, name=None):
    return safetensors.numpy.load_file(
        run / name if name else max(run.glob("checkpoints/step-*/model.safetensors"))
    )


def rows_of(manifest):
    return [line.split("\t") for line in manifest.read_text().splitlines()[1:]]


def test_an_export_transcribes_with_times_in_order(model, corpus):
    heard = voxfit("transcribe", model, {"data.valid": corpus["data.valid"]}).result["transcripts"]
    right = [
        own
        for own, (_, text) in zip(heard, rows_of(corpus["data.valid"]), strict=True)
        if own["text"] == text
    ]
    assert len(right) >= 12
    for own in right:
        assert [word["word"] for word in own["words"]] == own["text"].split()
        times = [time for word in own["words"] for time in (word["start_ms"], word["end_ms"])]
        assert times == sorted(times)
    assert "not empty" in voxfit("export", model.parent / "run", {"out": model}, status=2).errors


def funasr_lists(corpus, folder):
    """A list of JSON Lines files, without source_len."""
    rows = [
        json.dumps({"key": name, "source": str(corpus["data.train"].with_name(name)), "target": text})
        for name, text in rows_of(corpus["data.train"])
    ]
    for part in range(3):
        (folder / f"{part}.jsonl").write_text("\n".join(rows[part::3]) + "\n")
    (folder / "train.list").write_text("".join(f"{folder / f'{part}.jsonl'}\n" for part in range(3)))
    return folder / "train.list"


def funasr_line(model, data, out, batch_type, batch_size):
    overrides = {
        "model": model,
        "train_data_set_list": data,
        "valid_data_set_list": data.with_name("0.jsonl"),
        "dataset": "AudioDatasetHotword",
        "dataset_conf.index_ds": "IndexDSJsonl",
        "dataset_conf.data_split_num": 256,
        "dataset_conf.batch_sampler": "BatchSampler",
        "dataset_conf.batch_size": batch_size,
        "dataset_conf.sort_size": 500,
        "dataset_conf.batch_type": batch_type,
        "dataset_conf.num_workers": 4,
        "dataset_conf.max_token_length": 2000,
        "dataset_conf.min_token_length": 10,
        "dataset_conf.int_pad_value": -1,
        "dataset_conf.float_pad_value": 0.0,
        "train_conf.max_epoch": 3,
        "train_conf.accum_grad": 4,
        "train_conf.log_interval": 1,
        "train_conf.resume": "true",
        "train_conf.validate_interval": 7000,
        "train_conf.save_checkpoint_interval": 7000,
        "train_conf.keep_nbest_models": 20,
        "train_conf.avg_nbest_model": 10,
        "train_conf.use_fp16": "true",
        "train_conf.use_wandb": "false",
        "train_conf.use_deepspeed": "false",
        "train_conf.deepspeed_config": "ds_stage1.json",
        "scheduler": "warmuplr",
        "scheduler_conf.warmup_steps": 2,
        "optim_conf.lr": 0.0002,
        "output_dir": out,
    }
    return ["train", *(f"++{key}={value}" for key, value in overrides.items()), f"device={DEVICE}"]


@pytest.mark.parametrize(
    ("batch_type", "size", "batch", "launcher"), [("example", 32, "128", False), ("token", 2000, "80s", True)]
)
def test_the_command_lines_that_crash_funasr_train(
    batch_type, size, batch, launcher, model, corpus, tmp_path
):
    start = (
        [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python", *VOXFIT]
        if launcher
        else VOXFIT
    )
    line = funasr_line(model, funasr_lists(corpus, tmp_path), tmp_path / "run", batch_type, size)
    done = subprocess.run([*start, *line], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert f"++dataset_conf.batch_size={size}  ->  batch={batch}" in done.stderr
    assert "++dataset_conf.data_split_num=256  ->  not needed" in done.stderr
    assert "in fp16" in done.stderr
    steps = metrics(tmp_path / "run")
    assert sum(line["examples"] for line in steps) == 3 * 96
    assert not any("skipped" in line for line in steps)
    assert column(tmp_path / "run", "lr") == pytest.approx(
        [2e-4 * min(step / 2, (2 / step) ** 0.5) for step in range(1, len(steps) + 1)]
    )
    assert len(metrics(tmp_path / "run", "valid.jsonl")) == 3


def test_other_overrides(model, corpus):
    def plan(*words, status=0):
        done = subprocess.run(
            [*VOXFIT, "plan", f"++model={model}", f"data.train={corpus['data.train']}", *words],
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done.stderr

    assert "batch=120s" in plan("++batch_bins=2000")
    assert "batch=2s" in plan("++batch_bins=2000", "++dataset_type=large")
    assert 'Did you mean "train_conf.max_epoch"' in plan("++train_conf.max_epochs=3", status=2)
    assert "only 'warmuplr'" in plan("++scheduler=noamlr", status=2)


def changed_copy(model, folder, change):
    shutil.copytree(model, folder)
    state = torch.load(folder / "model.pt")
    change(state)
    torch.save(
        {"state_dict": {f"module.{name}": value for name, value in state.items()}}, folder / "model.pt"
    )
    return folder


def test_a_residual_stream_past_the_range_of_fp16_stays_finite(model, corpus, tmp_path):
    def scale(state):
        for name in (
            "encoder.encoders0.0.feed_forward.w_2.weight",
            "decoder.decoders.0.src_attn.linear_out.weight",
        ):
            state[name] *= 6e4 / state[name].abs().max()
        state["encoder.encoders0.0.feed_forward.w_2.bias"] += 1e5

    huge = changed_copy(model, tmp_path / "huge", scale)
    for precision in ("fp16", "fp32"):
        voxfit(
            "train",
            huge,
            {
                "data.train": corpus["data.train"],
                "out": tmp_path / precision,
                "steps": 2,
                "precision": precision,
            },
        )
    assert not any("skipped" in line for line in metrics(tmp_path / "fp16"))
    assert column(tmp_path / "fp16", "loss") == pytest.approx(column(tmp_path / "fp32", "loss"), rel=0.02)


def test_a_missing_or_misshapen_tensor_is_an_error(model, corpus, tmp_path):
    name = "predictor.cif_conv1d.weight"
    for cause, change in {
        "no tensor named": lambda state: state.pop(name),
        "has the shape": lambda state: state.update({name: state[name].transpose(1, 2)}),
    }.items():
        done = voxfit(
            "train",
            changed_copy(model, tmp_path / cause, change),
            {"data.train": corpus["data.train"], "out": tmp_path / "run"},
            status=2,
        )
        assert cause in done.errors
        assert name in done.errors


class LeavesAMark:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def test_a_model_file_runs_no_code(model, corpus, tmp_path):
    folder = changed_copy(
        model, tmp_path / "model", lambda state: state.update({"extra": LeavesAMark(tmp_path / "mark")})
    )
    assert "does not run" in voxfit("eval", folder, {"data.valid": corpus["data.valid"]}, status=2).errors
    assert not (tmp_path / "mark").exists()


def test_added_tokens_keep_the_trained_rows(model, corpus, tmp_path):
    tokens = json.loads((model / "tokens.json").read_text())
    (tmp_path / "more.txt").write_text("\n".join([*tokens, "yew", "新"]), encoding="utf-8")
    (tmp_path / "other.txt").write_text("\n".join(["yew", *tokens]), encoding="utf-8")
    settings = {"data.train": corpus["data.train"], "out": tmp_path / "run", "steps": 1, "optimizer.lr": 0}
    assert (
        "Add new ones after them"
        in voxfit("train", model, settings | {"tokens": tmp_path / "other.txt"}, status=2).errors
    )
    voxfit("train", model, settings | {"tokens": tmp_path / "more.txt"})
    grown = weights_of(tmp_path / "run")
    assert len(grown["decoder.output_layer.bias"]) == len(tokens) + 2
    assert all(
        np.array_equal(grown[name][: len(value)], value)
        for name, value in torch.load(model / "model.pt").items()
    )


def test_frozen_parts_stay_as_they_are_and_shrink_the_plan(model, corpus, tmp_path):
    settings = {"data.train": corpus["data.train"], "steps": 2, "optimizer.lr": 1e-3}
    whole = voxfit("plan", model, settings).result["parts"]
    parts = voxfit(
        "train", model, settings | {"freeze": "encoder,predictor.blstm", "out": tmp_path / "run"}
    ).result["plan"]["parts"]
    assert all(parts[name] < 0.7 * whole[name] for name in ("gradients", "optimizer"))
    assert parts["activations"] < 0.9 * whole["activations"]
    after = weights_of(tmp_path / "run")
    unchanged = {
        name for name, value in torch.load(model / "model.pt").items() if np.array_equal(after[name], value)
    }
    assert unchanged - {"decoder.embed.0.weight"} == {
        name for name in after if name.startswith(("encoder.", "predictor.blstm."))
    }
    assert (
        "freeze" in voxfit("train", model, settings | {"out": tmp_path / "run", "steps": 3}, status=2).errors
    )
    assert (
        "decoder, encoder, predictor"
        in voxfit("plan", model, settings | {"freeze": "encoders"}, status=2).errors
    )


def test_check_names_an_empty_transcript_and_too_many_tokens(tmp_path):
    noise_corpus(tmp_path, "clip", [(1, 1)])
    manifest = write_manifest(
        tmp_path / "bad.tsv", [("clip0.wav", "ash"), ("clip0.wav", ""), ("clip0.wav", "oak " * 40)]
    )
    faults = voxfit("check", "paraformer-tiny", {"data.train": manifest}, status=2).result["faults"]
    assert [fault["line"] for fault in faults] == [3, 4]
    assert "empty" in faults[0]["message"]
    assert "40 tokens but only" in faults[1]["message"]


def test_one_ranking_decides_what_is_kept_and_what_is_averaged(model, corpus, tmp_path):
    """The scores tie, as the model already makes hardly an error; and the run is resumed once."""
    run = tmp_path / "run"
    settings = corpus | {
        "out": run,
        "batch": 48,
        "each_epoch": True,
        "keep_best": 3,
        "average_best": 3,
        "optimizer.lr": 1e-4,
    }
    voxfit("train", model, settings | {"epochs": 4})
    done = voxfit("train", model, settings | {"epochs": 8})
    validations = metrics(run, "valid.jsonl")
    assert len({line["cer"] for line in validations}) < len(validations) == 8
    best = [line["step"] for line in sorted(validations, key=lambda line: (line["cer"], -line["step"]))[:3]]
    assert f"steps {best[0]}, {best[1]}, {best[2]}," in done.errors
    assert {file.stem for file in (run / "best").iterdir()} == {
        "average",
        *(f"step-{step:08}" for step in best),
    }
    kept = [weights_of(run, f"best/step-{step:08}.safetensors") for step in best]
    for name, value in weights_of(run, "best/average.safetensors").items():
        np.testing.assert_allclose(value, np.mean([own[name] for own in kept], axis=0), atol=1e-6)
    scores = {
        choice: voxfit("eval", run, {"checkpoint": choice}).result["loss"] for choice in ("best", "average")
    }
    assert scores["best"] == pytest.approx(
        next(line["loss"] for line in validations if line["step"] == best[0])
    )
    assert scores["best"] != scores["average"]


@only_when_full
@pytest.mark.parametrize("case", ["absent", "in seconds", "one long clip"])
def test_the_large_model_trains_32_clips_in_5_gib(case, tmp_path):
    side_files = shared("paraformer-large-side-files")
    seconds = [80 if case == "one long clip" else 10, *np.linspace(4, 10, 31)]
    noise_corpus(tmp_path, "clip", [(own, 1) for own in seconds])
    rows = [
        {"source": str(tmp_path / f"clip{index}.wav"), "target": "今天天气好" * int(own)}
        | ({"source_len": own} if case == "in seconds" else {})
        for index, own in enumerate(seconds)
    ]
    (tmp_path / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = {
        "tokens": side_files / "tokens.json",
        "features.cmvn": side_files / "am.mvn",
        "batch": 32,
        "steps": 2,
        "memory": "5GiB",
    }
    done = voxfit(
        "train", "paraformer", settings | {"data.train": tmp_path / "train.jsonl", "out": tmp_path / "run"}
    )
    print(case, done.peak_bytes / MIB, done.result, metrics(tmp_path / "run"))
    shutil.rmtree(tmp_path / "run" / "checkpoints")
    assert done.result["plan"]["parameters"] == 220_084_533
    assert column(tmp_path / "run", "examples") == [32, 32]
    assert DEVICE != "cpu" or done.peak_bytes <= done.result["plan"]["peak_bytes"] <= 5120 * MIB


def test_learned_characters_spell_digits_and_punctuation_back(tmp_path):
    manifest = noise_corpus(tmp_path, "clip", [(2, 1)])
    write_manifest(manifest, [("clip0.wav", "hi, mp3 a b 20.")] * 8)
    plain = {"augment.speeds": 1, "augment.time_masks": 0, "augment.freq_masks": 0, "dropout": 0}
    settings = (
        SIZES | plain | {"data.train": manifest, "tokens": "char", "out": tmp_path / "run", "steps": 200}
    )
    voxfit("train", "paraformer-tiny", settings | {"batch": 1, "optimizer.lr": 0.01})
    (found,) = voxfit("transcribe", tmp_path / "run", {}, tmp_path / "clip0.wav").result["transcripts"]
    assert found["text"] == "hi, mp3 a b 20."


def test_weights_are_never_passed_over_in_silence(model, corpus, tmp_path):
    moved = shutil.copytree(model, tmp_path / "model")
    words = {"++model": model, "++train_data_set_list": corpus["data.train"], "++output_dir": moved}
    assert "++init_param=" in voxfit("train", model, words, status=2).errors
    settings = {"data.train": corpus["data.train"], "out": tmp_path / "run", "batch": 4}
    voxfit("train", model, settings | {"steps": 1})
    assert "Resuming" in voxfit("train", moved, settings | {"steps": 2}).errors
    (moved / "model.pt").rename(moved / "model.pt.avg10")
    assert "has model.pt.avg10, but no model.pt" in voxfit("plan", moved, settings, status=2).errors
