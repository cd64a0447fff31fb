"""Trains paraformer-tiny on AN4, and FunASR's own model beside it: the same network, features, augmentation,
optimizer, schedule and steps. Each takes one thread."""

import csv
import importlib
import json
import math
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import measure

AN4 = measure.SHARED / "an4"


def rows_of(name):
    with (AN4 / name).open() as table:
        return [(AN4 / row["path"], row["text"].lower()) for row in csv.DictReader(table, delimiter="\t")]


def train_funasr(exported, settings):
    import jiwer
    import soundfile
    import torch
    import torchaudio
    from torch.nn.utils.rnn import pad_sequence

    parts = measure.funasr().AutoModel(
        model=str(exported), device="cpu", disable_update=True, disable_pbar=True, ncpu=1
    )
    config, front_end, tokenizer = parts.kwargs, parts.kwargs["frontend"], parts.kwargs["tokenizer"]
    torch.manual_seed(settings["seed"])
    model = parts.model = type(parts.model)(**(config | config["model_conf"])).train()

    def features(path, speed):
        samples = torch.from_numpy(soundfile.read(path, dtype="float32")[0])
        samples = torchaudio.functional.speed(samples, 16000, speed)[0]
        return front_end(samples[None], [len(samples)])[0][0]

    front_end.dither = settings["features.dither"]
    examples = [
        (
            [features(path, speed) for speed in settings["augment.speeds"]],
            torch.tensor(tokenizer.encode(text)),
        )
        for path, text in rows_of("train.tsv")
    ]
    front_end.dither = 0.0
    groups = [
        {"params": [own for own in model.parameters() if (own.dim() > 1) == decays], "weight_decay": decay}
        for decays, decay in [(True, settings["optimizer.weight_decay"]), (False, 0)]
    ]
    betas = (settings["optimizer.beta1"], settings["optimizer.beta2"])
    optimizer = torch.optim.AdamW(groups, settings["optimizer.lr"], betas, fused=True)
    batch = int(settings["batch"])
    steps = settings["epochs"] * math.ceil(len(examples) / batch)
    floor, warmup = settings["schedule.floor"], settings["schedule.warmup"] * steps
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: (
            min(1, (step + 1) / warmup) * (floor + (1 - floor) * (1 + math.cos(math.pi * step / steps)) / 2)
        ),
    )
    draw = random.Random(settings["seed"])
    start = time.perf_counter()
    for _ in range(settings["epochs"]):
        draw.shuffle(examples)
        for first in range(0, len(examples), batch):
            chosen = [(draw.choice(own), tokens) for own, tokens in examples[first : first + batch]]
            speech, texts = zip(*chosen, strict=True)
            lengths = [torch.tensor([len(own) for own in part]) for part in (speech, texts)]
            loss = model(pad_sequence(speech, True), lengths[0], pad_sequence(texts, True, -1), lengths[1])[0]
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), settings["optimizer.clip"])
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    seconds = time.perf_counter() - start
    # Its own tidying would join spelled letters into one word, which the references do not.
    tidying = importlib.import_module("funasr.utils.postprocess_utils")
    tidying.sentence_postprocess = lambda tokens: (" ".join(tokens).lower(), tokens)
    paths, texts = zip(*rows_of("test.tsv"), strict=True)
    found = [(parts.generate(input=str(path)) or [{"text": ""}])[0]["text"] for path in paths]
    return {"wer": jiwer.wer(list(texts), found), "step": steps, "seconds": seconds}


def compare(overrides):
    data = {"data.train": AN4 / "train.tsv", "data.valid": AN4 / "test.tsv", "device": "cpu", "threads": 1}
    data |= {"valid_every": 1_000_000} | overrides
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        folder = Path(scratch)
        # An export gives FunASR the network's sizes, the tokens and the features' statistics.
        start = time.perf_counter()
        ours = pool.submit(measure.voxfit, "train", "paraformer-tiny", data | {"out": folder / "run"})
        measure.voxfit(
            "train", "paraformer-tiny", data | {"out": folder / "outline", "steps": 1, "epochs": 0}
        )
        measure.voxfit("export", folder / "outline", {"out": folder / "export"})
        theirs = pool.submit(measure.run, [sys.executable, __file__, "funasr", folder])
        trained, peak = ours.result()
        seconds = time.perf_counter() - start
        for name, (result, own_peak) in [
            ("voxfit", (trained["valid"] | {"seconds": seconds}, peak)),
            ("FunASR", theirs.result()),
        ]:
            print(
                f"{name}: WER {result['wer']:.1%} after {result['step']} steps, "
                f"{result['seconds'] / 60:.1f} min, {own_peak / measure.MIB:.0f} MiB"
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["funasr"]:
        stored = json.loads(Path(sys.argv[2], "run", "run.json").read_text())["settings"]
        measure.answer(lambda: train_funasr(Path(sys.argv[2], "export"), stored))
    else:
        compare(dict(word.split("=") for word in sys.argv[1:]))
