"""ECAPA-TDNN with 1,024 channels, on crops of 3 s at three speeds, with noise and reverberation.

The peer is 3D-Speaker's network as its makers publish it in the modelscope package, under the same
pipeline in torchaudio.
"""

import json
import random

import measure

from workloads import STEPS, read_batches, read_clip, write_clip

NAME, PEER, UNIT = "ECAPA-TDNN", "3D-Speaker", "s"
WIDTH, CROP, SPEAKERS, SPEEDS = 1024, 48000, 16, (1.0, 0.9, 1.1)
PARAMETERS = 20_767_552
_BLOCK = 2 * WIDTH**2 + 7 * 3 * (WIDTH // 8) ** 2
PRODUCTS_A_SECOND = 100 * (80 * 5 * WIDTH + 3 * _BLOCK + (3 * WIDTH) ** 2 + 2 * 3 * WIDTH * 128)


def prepare(folder, scale):
    batch = 16 * scale
    rows = [
        {"source": write_clip(folder / f"{index}.wav", 4 + index % 8), "speaker": index % SPEAKERS}
        for index in range(STEPS * batch)
    ]
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name, seconds in [("noise", 10), ("room", 0.5)]:
        (folder / f"{name}.scp").write_text(f"{name} {write_clip(folder / f'{name}.wav', seconds)}\n")
    keys = {"augment.noise": folder / "noise.scp", "augment.reverb": folder / "room.scp"}
    keys |= {"data.train": folder / "train.jsonl", "batch": batch, "model.norm_group": batch}
    return "ecapa", keys, 6 * PRODUCTS_A_SECOND


def network():
    from modelscope.models.audio.sv.ecapa_tdnn import ECAPA_TDNN

    return ECAPA_TDNN(80, lin_neurons=192, channels=[WIDTH] * 4 + [3 * WIDTH])


def features(samples):
    import torchaudio

    banks = torchaudio.compliance.kaldi.fbank(samples[None], num_mel_bins=80)
    return banks - banks.mean(0)


def peer(folder, machine):
    import torch
    from torch.nn.functional import cross_entropy, normalize
    from torchaudio.functional import add_noise, fftconvolve, speed

    model = network().to(machine.device).train()
    machine.tune(model)
    classes = torch.nn.Linear(192, len(SPEEDS) * SPEAKERS, bias=False).to(machine.device)
    draw = random.Random(0)

    def example(row):
        choice = draw.randrange(len(SPEEDS))
        samples = speed(read_clip(row["source"]), 16000, SPEEDS[choice])[0]
        samples = samples[draw.randrange(len(samples) - CROP) :][:CROP]
        kind = draw.choice(["noise", "room", "both"]) if draw.random() < 0.8 else "clean"
        if kind in ("room", "both"):
            samples = fftconvolve(samples, normalize(read_clip(folder / "room.wav"), dim=0))[:CROP]
        if kind in ("noise", "both"):
            noise = read_clip(folder / "noise.wav", frames=CROP)
            samples = add_noise(samples, noise, torch.tensor(draw.uniform(0, 15)))
        return features(samples), torch.tensor([row["speaker"] + SPEAKERS * choice])

    def steps():
        for rows in read_batches(folder):
            parts = zip(*map(example, rows), strict=True)
            inputs, labels = (torch.stack(part).to(machine.device) for part in parts)
            with machine.autocast():
                embeddings = model(inputs)
            cosines = normalize(embeddings.float()) @ normalize(classes.weight).T
            widened = cosines.scatter(1, labels, (cosines.gather(1, labels).acos() + 0.2).cos())
            yield cross_entropy(32 * widened, labels[:, 0]), len(rows) * CROP / 16000

    parameters = [*model.parameters(), classes.weight]
    return torch.optim.SGD(parameters, 1e-3, 0.9, weight_decay=1e-4, nesterov=True, fused=True), steps


def prepare_use(folder, weight_bytes):
    sizes, seconds = measure.one_clip_and_more(folder, 32, {"out": folder / "voices.npy"})
    return "embed", folder / "run", sizes, seconds, {"product": 2 * PRODUCTS_A_SECOND * seconds}


def use(folder, machine):
    model = network().to(machine.device).eval()
    machine.tune(model)

    def embed(rows):
        for row in rows:
            model(features(read_clip(row["source"]))[None].to(machine.device)).cpu()

    rows = measure.read_lines(folder / "more.jsonl")
    return [lambda: embed(rows[:1]), lambda: embed(rows[1:])]
