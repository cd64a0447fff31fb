import signal
import subprocess
import sys

import pytest
import support
from support import DEVICE, column, metrics, on_cpu_only

import voxfit

TINY = "conformer-transducer-tiny"


def test_the_functions_do_what_the_commands_do(quick, corpus, tmp_path):
    steps = []
    keys = {"data": {"valid": corpus["data.valid"]}, "valid_every": 4, "device": DEVICE}
    result = voxfit.train(TINY, quick, on_step=steps.append, **keys)
    support.voxfit("train", TINY, quick | {"out": tmp_path / "command"})
    assert column(quick["out"], "loss") == pytest.approx(column(tmp_path / "command", "loss"), rel=1e-3)
    assert [step.pop("valid") for step in steps if "valid" in step] == metrics(quick["out"], "valid.jsonl")
    assert steps == metrics(quick["out"])
    assert voxfit.evaluate(quick["out"], device=DEVICE)["loss"] == pytest.approx(result["valid"]["loss"])


def test_a_loaded_model_transcribes(trained, corpus):
    rows = [line.split("\t") for line in corpus["data.valid"].read_text().splitlines()[1:4]]
    files = [corpus["data.valid"].with_name(name) for name, _ in rows]
    heard = support.voxfit("transcribe", trained, {}, *files).result["transcripts"]
    assert voxfit.load(trained, device=DEVICE).transcribe(*files) == [own["text"] for own in heard]


def test_failures_are_exceptions_with_the_commands_result(quick, trained, tmp_path):
    assert not voxfit.plan(TINY, quick, memory=1 << 20)["fits"]
    with pytest.raises(voxfit.DoesNotFit) as raised:
        voxfit.train(TINY, quick, memory="1MiB")
    assert raised.value.result["min_bytes"] > 1 << 20
    (tmp_path / "bad.tsv").write_text("path\ttext\nnone.wav\tash\n")
    with pytest.raises(voxfit.BadInput) as raised:
        voxfit.train(TINY, quick, data={"train": tmp_path / "bad.tsv"})
    assert raised.value.result["faults"][0]["line"] == 2
    with pytest.raises(voxfit.BadInput, match="has no weights"):
        voxfit.load(TINY)
    with pytest.raises(voxfit.BadInput, match="no such weights"):
        voxfit.load(trained, checkpoint="best")
    with pytest.raises(voxfit.Error, match="Another voxfit call"):
        voxfit.train(TINY, quick, on_step=lambda _: voxfit.evaluate(trained))


@on_cpu_only
def test_devices_leaves_the_programs_signals_alone(quick):
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    assert voxfit.train(TINY, quick, devices=2, device="cpu", threads=1)["plan"]["workers"] == 2
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before


def test_importing_loads_neither_pytorch_nor_a_tracker():
    program = "import sys, voxfit; print(sorted({'torch', 'matplotlib', 'wandb'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_tensorboard_reads_each_step_once_after_a_lost_checkpoint(quick, corpus):
    reader = pytest.importorskip("tensorboard.backend.event_processing.plugin_event_accumulator")
    make_ndarray = pytest.importorskip("tensorboard.util.tensor_util").make_ndarray
    quick |= {"data.valid": corpus["data.valid"], "save_every": 3, "steps": 5}
    support.voxfit("train", TINY, quick)
    support.newest(quick["out"]).write_bytes(b"")
    support.voxfit("train", TINY, quick | {"steps": 7})
    events = reader.EventAccumulator(str(quick["out"] / "tensorboard")).Reload()
    for tag, log, key in [("train/loss", "metrics.jsonl", "loss"), ("valid/wer", "valid.jsonl", "wer")]:
        found = [(own.step, float(make_ndarray(own.tensor_proto))) for own in events.Tensors(tag)]
        assert found == [(line["step"], pytest.approx(line[key])) for line in metrics(quick["out"], log)]


def test_weights_and_biases_gets_every_step_under_one_id(quick, monkeypatch, tmp_path):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb"))
    seen = []
    for steps in (2, 4):
        voxfit.train(
            TINY,
            quick,
            steps=steps,
            wandb="voices",
            device=DEVICE,
            on_step=lambda _: seen.append((wandb.run.project, wandb.run.id, wandb.run.summary["train/loss"])),
        )
    wandb.teardown()
    assert seen == [("voices", seen[0][1], loss) for loss in column(quick["out"], "loss")]
