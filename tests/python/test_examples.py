import copy
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from own_models import EXACT
from support import DEVICE, METER, MIB, column, on_cpu_only, only_when_full, shared

import voxfit

an4 = pytest.importorskip("an4")  # which needs jiwer and soundfile
EXAMPLES = Path(an4.__file__).parent
NAMES = ["fine_tune_whisper", "fine_tune_wav2vec2"]


@pytest.mark.parametrize("name", NAMES)
def test_the_first_losses_are_those_of_a_plain_loop(name, corpus, tmp_path):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 40
    try:
        example = importlib.import_module(name)
    except OSError:
        pytest.skip("needs the model from Hugging Face")
    rows = [row | {"text": row["text"].upper(), "seconds": 1} for row in an4.read(corpus["data.train"])[:2]]
    model, data = example.model.to(DEVICE), example.data(rows)
    first = copy.deepcopy(model.state_dict())
    # Without dropout, whose draws are the same only in distribution.
    model.training = True
    settings = EXACT | {"batch": 2, "steps": 3, "optimizer": {"lr": 1e-5, "weight_decay": 0}}
    voxfit.train(voxfit.Task(model, example.loss), settings, data={"train": data}, out=tmp_path)

    model.load_state_dict(first)
    optimizer = torch.optim.Adam(model.parameters(), 1e-5, (0.9, 0.98))
    for found in column(tmp_path, "loss"):
        loss = example.loss(rows) / sum(data.counts)
        assert found == pytest.approx(loss.item(), rel=1e-3)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()
    del sys.modules[name]


# Two steps of Transformers' Trainer with an example's model, loss and batch.
TRAINER = """
import importlib, pathlib, sys, an4, transformers
example = importlib.import_module(sys.argv[1])
class Trainer(transformers.Trainer):
    def compute_loss(self, model, inputs, **_):
        return example.loss(inputs["rows"]) / len(inputs["rows"])
arguments = transformers.TrainingArguments(
    sys.argv[3], per_device_train_batch_size=example.SETTINGS["batch"], max_steps=2, save_strategy="no",
    remove_unused_columns=False, use_cpu=True, report_to=[])
rows = an4.read(pathlib.Path(sys.argv[2], "train.tsv"))
Trainer(example.model, arguments, lambda own: {"rows": own}, rows).train()
"""


@only_when_full
@on_cpu_only
@pytest.mark.parametrize("name", NAMES)
def test_an_example_lowers_the_wer_in_a_budget_that_the_trainer_passes(name, tmp_path):
    def metered(*words):
        line = [sys.executable, "-S", "-c", METER, sys.executable, *words]
        environment = os.environ | {"PYTHONPATH": f"{EXAMPLES}:{EXAMPLES.parent / 'build/peers'}"}
        output = subprocess.check_output(line, env=environment, text=True)
        return output, int(output.split()[-1])

    budget = int(re.search(r'"memory": "(\d+)MiB"', (EXAMPLES / f"{name}.py").read_text())[1]) * MIB
    output, peak = metered(EXAMPLES / f"{name}.py", shared("an4"), tmp_path / "run")
    _, trainers_peak = metered("-c", TRAINER, name, shared("an4"), tmp_path / "peer")
    before, after = map(float, re.findall(r"WER \w+: ([\d.]+)%", output))
    print(name, f"WER {before}% to {after}%; {peak // MIB} MiB, Trainer {trainers_peak // MIB} MiB")
    assert after < before
    assert peak <= budget < trainers_peak
