"""A small Task, which also runs as a program: own_models.py SETTINGS_AS_JSON"""

import json
import sys

import torch
from support import DEVICE
from torch import nn

import voxfit

EXACT = {"device": DEVICE, "precision": "fp32", "schedule.decay": "constant", "schedule.warmup": 0}


def tagger(width=32, dropout=0.0, norm=nn.LayerNorm):
    """Gives each row of a sequence one of 5 tags."""
    torch.manual_seed(0)
    layers = [nn.Linear(8, width), norm(width), nn.GELU(), nn.Dropout(dropout), nn.Linear(width, 5)]
    model = nn.Sequential(*layers).to(DEVICE)

    def loss(examples):
        rows = torch.cat(examples).to(DEVICE)
        return nn.functional.cross_entropy(model(rows), rows[:, :5].argmax(1), reduction="sum")

    return voxfit.Task(model, loss)


def sequences(count=24, longest=20):
    draw = torch.Generator().manual_seed(count)
    lengths = torch.randint(longest // 4, longest, (count,), generator=draw).tolist()
    return voxfit.Data([torch.randn(length, 8, generator=draw) for length in lengths], lengths, lengths)


if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    task, data = tagger(settings.pop("width", 32)), {"train": sequences(longest=settings.pop("longest", 20))}
    if "spare" in settings:
        least = voxfit.plan(task, EXACT, data=data, batch=settings["batch"])["min_bytes"]
        settings["memory"] = least + settings.pop("spare")
    for steps in settings.pop("legs"):
        result = voxfit.train(task, EXACT | settings, data=data, steps=steps)
    print(json.dumps(result))
