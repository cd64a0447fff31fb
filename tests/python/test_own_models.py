import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from own_models import EXACT, sequences, tagger
from support import METER, MIB, column, metrics, on_cpu_only
from torch import nn
from worker_support import finish, torchrun

import voxfit

PROGRAM = [sys.executable, str(Path(__file__).with_name("own_models.py"))]


@pytest.fixture
def settings(tmp_path):
    return EXACT | {"data.train": sequences(), "out": tmp_path / "run", "batch": 8, "steps": 6}


def weights(model):
    return {name: own.clone() for name, own in model.state_dict().items()}


def assert_same(model, expected):
    torch.testing.assert_close(weights(model), expected, rtol=0, atol=0)


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.BatchNorm1d])
def test_it_trains_as_a_plain_loop_does(norm, settings, capfd):
    task, plain, data = tagger(norm=norm), tagger(norm=norm), settings["data.train"]
    for own in (task, plain):
        own.model[0].bias.requires_grad_(False)
    keys = {"batch": 24, "optimizer": {"name": "adam", "lr": 0.01, "clip": 0.5}, "data.valid": sequences(5)}
    result = voxfit.train(task, settings, **keys)

    optimizer = torch.optim.Adam(plain.model.parameters(), 0.01, (0.9, 0.98), weight_decay=0.01)
    for line in metrics(settings["out"]):
        loss = plain.loss(data.examples) / sum(data.counts)
        loss.backward()
        norm_before = nn.utils.clip_grad_norm_(plain.model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        assert [line["loss"], line["grad_norm"]] == pytest.approx([loss.item(), norm_before.item()], rel=1e-4)
    torch.testing.assert_close(weights(task.model), weights(plain.model), rtol=1e-3, atol=1e-5)
    assert task.model.training
    assert all(own.grad is None for own in task.model.parameters())

    plain.model.eval()
    held_out = plain.loss(sequences(5).examples).item() / sum(sequences(5).counts)
    assert result["valid"]["loss"] == pytest.approx(held_out, rel=1e-4)
    assert voxfit.evaluate(task, EXACT, data={"valid": sequences(5)})["loss"] == pytest.approx(
        held_out, rel=1e-4
    )
    told = capfd.readouterr().err
    assert "its bound is measured" in told
    assert ("1 BatchNorm layer, so splitting" in told) == (norm is nn.BatchNorm1d)


def test_a_plan_leaves_the_model_and_the_generators_as_they_were(settings):
    task = tagger(dropout=0.5, norm=nn.BatchNorm1d)
    before, draws = weights(task.model), torch.get_rng_state()
    plan = voxfit.plan(task, settings)
    assert plan["fits"]
    assert plan["measured"]
    assert_same(task.model, before)
    assert torch.get_rng_state().equal(draws)


@on_cpu_only
@pytest.mark.parametrize("cause", ["stop", "ctrl-c", "error"])
def test_an_interrupted_run_resumes_to_the_same_weights(cause, settings, tmp_path):
    def made():
        return tagger(dropout=0.3, norm=nn.BatchNorm1d)

    def interrupt(step):
        if step["step"] < 3:
            return None
        if cause == "error":
            raise ValueError("the program's own")
        return voxfit.STOP if cause == "stop" else os.kill(os.getpid(), signal.SIGINT)

    whole, broken, resumed, later = made(), made(), made(), made()
    voxfit.train(whole, settings, out=tmp_path / "whole")
    if cause == "stop":
        assert voxfit.train(broken, settings, on_step=interrupt)["stopped"]
    else:
        with pytest.raises(ValueError if cause == "error" else KeyboardInterrupt) as raised:
            voxfit.train(broken, settings, on_step=interrupt)
        assert not isinstance(raised.value, voxfit.Error)
    assert column(settings["out"], "step") == [1, 2, 3]
    assert_same(voxfit.load(settings["out"], made().model), weights(broken.model))
    voxfit.train(resumed, settings)
    assert_same(resumed.model, weights(whole.model))
    voxfit.train(later, settings)
    assert_same(later.model, weights(whole.model))


def test_running_out_of_memory_redoes_the_step_with_its_buffers_restored(settings, tmp_path, capfd):
    whole, task, steps = tagger(norm=nn.BatchNorm1d), tagger(norm=nn.BatchNorm1d), []
    settings["model.norm_group"] = 4

    def greedy(examples):
        loss = task.loss(examples)
        if len(steps) == 2:
            steps.append("failed")
            torch.empty(1 << 38, device=loss.device)
        return loss

    voxfit.train(whole, settings, out=tmp_path / "whole")
    voxfit.train(voxfit.Task(task.model, greedy), settings, on_step=steps.append)
    assert "Doing the step again" in capfd.readouterr().err
    torch.testing.assert_close(weights(task.model), weights(whole.model))


@on_cpu_only
def test_a_small_budget_is_kept_and_changes_no_loss(tmp_path):
    def run(name, keys):
        keys |= {"width": 2048, "longest": 1000, "batch": 24, "legs": [2], "out": str(tmp_path / name)}
        line = [sys.executable, "-S", "-c", METER, *PROGRAM, json.dumps(keys)]
        result, peak = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
        assert int(peak) <= json.loads(result)["plan"]["peak_bytes"]
        return json.loads(result)["plan"], int(peak)

    _, ample_peak = run("ample", {})
    small, _ = run("small", {"spare": 60 * MIB})
    assert small["peak_bytes"] <= small["memory_bytes"] < ample_peak
    assert min(column(tmp_path / "small", "micro_batches")) > 3
    for key in ("loss", "grad_norm"):
        assert column(tmp_path / "small", key) == pytest.approx(column(tmp_path / "ample", key), rel=1e-4)


@on_cpu_only
def test_two_workers_train_as_one_does_and_can_be_called_twice(settings, tmp_path):
    voxfit.train(tagger(), settings)
    keys = {"batch": 8, "legs": [3, 6], "out": str(tmp_path / "two")}
    status, errors = finish(torchrun(["--standalone", "--nproc-per-node=2"], [*PROGRAM, json.dumps(keys)]))
    assert status == 0, errors
    assert column(tmp_path / "two", "loss") == pytest.approx(column(settings["out"], "loss"), rel=1e-4)
    assert column(tmp_path / "two", "micro_batches") == [2] * 6


def test_another_model_or_other_data_is_noticed(settings):
    def made(width=32):
        task = tagger(width)
        task.model[0].requires_grad_(False)
        return task

    voxfit.train(made(), settings, steps=2)
    moved = made()
    moved.model[0].bias.data += 1
    before = weights(moved.model)
    for call, message in [
        (lambda: voxfit.train(made(16), settings), "model.tensors"),
        (lambda: voxfit.train(moved, settings), "model.frozen"),
        (lambda: voxfit.train(made(), settings, data={"train": sequences(23)}), "other sizes"),
        (lambda: voxfit.load(settings["out"], made(16).model), "which this model lacks"),
        (lambda: voxfit.load(settings["out"], moved.model), "frozen weights"),
        (lambda: voxfit.load(settings["out"]), "needs its model"),
        (lambda: voxfit.evaluate(settings["out"]), "its own program"),
    ]:
        with pytest.raises(voxfit.BadInput, match=message):
            call()
    assert_same(moved.model, before)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data.train": "train.tsv"}, "as voxfit.Data"),
        ({"data.train": voxfit.Data([], [])}, "no examples"),
        ({"data.train": voxfit.Data([0, 1], [1])}, "2 examples, 1 sizes"),
        ({"data.train": voxfit.Data([0, 1], [1, float("nan")])}, r"data.train\[1\] has the size"),
        ({"data.valid": voxfit.Data([0], [1], [0])}, r"data.valid\[0\] has the count 0"),
        ({"batch": "60s"}, "has none"),
        ({"optimizer.lr": float("nan")}, 'optimizer.lr is "NaN"'),
        ({"devices": 2}, "torchrun"),
        ({"freeze": "0"}, "requires_grad_"),
        ({"optimizer.rl": 1}, "optimizer.lr"),
    ],
)
def test_bad_settings_are_named(keys, message, settings):
    with pytest.raises(voxfit.BadInput, match=message):
        voxfit.train(tagger(), settings, **keys)
    assert not settings["out"].exists()


def test_a_model_that_cannot_be_trained_so_is_named(settings):
    task = tagger()
    with pytest.raises(voxfit.DoesNotFit, match="does not fit in 100 MiB"):
        voxfit.train(task, settings, memory="100MiB")
    with pytest.raises(voxfit.BadInput, match="zero_grad"):
        voxfit.train(voxfit.Task(task.model, lambda own: task.model.zero_grad() or task.loss(own)), settings)
    with pytest.raises(TypeError, match="must return a tensor"):
        voxfit.train(voxfit.Task(task.model, lambda own: task.loss(own).item()), settings)
    with pytest.raises(voxfit.BadInput, match=r"model\.float"):
        voxfit.train(voxfit.Task(task.model.bfloat16(), task.loss), settings)


def test_a_fused_loss_serves_inside_a_task(settings, tmp_path):
    voxfit.train(tagger(), settings)
    model = tagger().model

    def loss(examples):
        rows = torch.cat(examples).to(model[0].weight.device)
        layer, labels = model[-1], rows[:, :5].argmax(1)
        return voxfit.ops.linear_cross_entropy(
            model[:-1](rows), layer.weight, layer.bias, labels, reduction="sum"
        )

    voxfit.train(voxfit.Task(model, loss), settings, out=tmp_path / "fused")
    assert column(tmp_path / "fused", "loss") == pytest.approx(column(settings["out"], "loss"), rel=1e-4)


def test_a_signal_during_the_last_step_still_reaches_the_program(settings):
    with pytest.raises(KeyboardInterrupt):
        voxfit.train(tagger(), settings, steps=1, on_step=lambda _: os.kill(os.getpid(), signal.SIGINT))
    assert column(settings["out"], "step") == [1]


def test_a_loss_that_is_a_mean_is_pointed_out(settings, capfd):
    task = tagger()
    voxfit.plan(task, settings)
    assert "like a mean" not in capfd.readouterr().err
    voxfit.plan(voxfit.Task(task.model, lambda own: task.loss(own) / len(own)), settings)
    assert "like a mean" in capfd.readouterr().err


def test_a_lone_example_passes_a_batch_norm_over_pooled_vectors(settings):
    task = tagger(norm=nn.BatchNorm1d)
    pooled = voxfit.Task(task.model, lambda examples: task.loss([own[:1] for own in examples]))
    voxfit.train(pooled, settings, batch=23, steps=3)
    assert column(settings["out"], "examples") == [23, 1, 23]
    assert task.model[1].num_batches_tracked == 2


def test_a_modules_own_train_method_and_the_callbacks_buffers_count(settings):
    class Gate(nn.Identity):
        def __init__(self, _):
            super().__init__()
            self.open = True
            self.register_buffer("scale", torch.ones(()))

        def train(self, mode=True):
            self.open = mode
            return super().train(mode)

        def forward(self, x):
            return self.scale * (x if self.open else x.detach())

    task = tagger(norm=Gate)
    before = weights(task.model.eval())
    keys = {"optimizer.weight_decay": 0, "data.valid": sequences(3), "valid_every": 1}
    compiled = voxfit.Task(torch.compile(task.model, backend="eager").eval(), task.loss)
    voxfit.train(compiled, settings | keys, on_step=lambda _: task.model[1].scale.mul_(0.5))
    assert not task.model[1].open
    assert not task.model[0].weight.equal(before["0.weight"])
    assert voxfit.load(settings["out"], tagger(norm=Gate).model)[1].scale == 0.5**6
    assert voxfit.train(task, settings | keys)["valid"]["step"] == 6


CELLS = """
import sys, torch, voxfit
cell = torch.nn.GRUCell(8, 128)
def loss(examples):
    total = 0
    for frames in examples:
        state = None
        for frame in frames:
            state = cell(frame, state)
        total = total + state.sum()
    return total
keys = {"data.train": voxfit.Data(torch.randn(64, 200, 8), [200] * 64), "batch": 64, "device": "cpu"}
budget = voxfit.plan(voxfit.Task(cell, loss), keys)["min_bytes"] + (20 << 20)
voxfit.train(voxfit.Task(cell, loss), keys, memory=budget, steps=1, out=sys.argv[1])
print(budget)
"""


@on_cpu_only
def test_a_model_of_many_small_tensors_keeps_its_budget(tmp_path):
    line = [sys.executable, "-S", "-c", METER, sys.executable, "-c", CELLS, tmp_path]
    budget, peak = map(int, subprocess.check_output(line, text=True).split())
    assert peak <= budget
    assert column(tmp_path, "micro_batches")[0] > 1
