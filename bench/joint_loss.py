"""The joint and its loss, forward and backward, against torchaudio's: batch 16, width 512, 500 classes."""

import argparse
import json
import resource
import sys
import time

import measure

BATCH, WIDTH, CLASSES, BATCHES = 16, 512, 500, 4


def batches():
    """Uniform inputs and a freshly initialised layer, which leave the least to skip."""
    import numpy as np

    sizes, _ = measure.librispeech_sizes(BATCH * BATCHES)
    draw = np.random.default_rng(0)
    for first in range(0, len(sizes), BATCH):
        lengths = [int(seconds * 25 - 1) for seconds, _ in sizes[first : first + BATCH]]
        labels = [draw.integers(1, CLASSES, tokens).tolist() for _, tokens in sizes[first : first + BATCH]]
        inputs = [
            draw.random((rows, WIDTH), "float32") for rows in (sum(lengths), sum(map(len, labels)) + BATCH)
        ]
        layer = [
            (2 * draw.random(shape, "float32") - 1) / WIDTH**0.5 for shape in ((CLASSES, WIDTH), CLASSES)
        ]
        yield *inputs, *layer, lengths, labels


def voxfit_step(device, precision):
    import voxfit_probe

    def step(*batch):
        found = voxfit_probe.joint_loss(*batch, "tanh", device, precision)
        return float(found["losses"].sum()), found["seconds"], found["tensor_bytes"]

    return step


def torchaudio_step(device, precision):
    import torch
    import torchaudio
    from torch.nn.utils.rnn import pad_sequence

    def step(frames, states, weight, bias, lengths, labels):
        counts = [len(own) for own in labels]
        f = pad_sequence(torch.from_numpy(frames).split(lengths), True)
        g = pad_sequence(torch.from_numpy(states).split([count + 1 for count in counts]), True)
        f, g, weight, bias = (
            torch.as_tensor(own).to(device).requires_grad_() for own in (f, g, weight, bias)
        )
        targets = pad_sequence([torch.tensor(own) for own in labels], True)
        ints = [torch.as_tensor(own).int().to(device) for own in (targets, lengths, counts)]
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        with torch.autocast(device, torch.float16, enabled=precision != "fp32"):  # its loss takes no bf16
            logits = torch.nn.functional.linear(torch.tanh(f[:, :, None] + g[:, None]), weight, bias)
        loss = torchaudio.functional.rnnt_loss(logits, *ints, blank=0, reduction="none").float().sum()
        del logits
        loss.backward()
        weight.grad.sum().item()
        return (
            loss.item(),
            time.perf_counter() - start,
            torch.cuda.max_memory_allocated() if device == "cuda" else 0,
        )

    return step


def one_side(side, device, precision):
    step = (voxfit_step if side == "voxfit" else torchaudio_step)(device, precision)
    base = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if device == "cuda":
        for batch in batches():
            step(*batch)
    losses, seconds, peaks = zip(*(step(*batch) for batch in batches()), strict=True)
    print(
        json.dumps(
            {"loss": sum(losses), "seconds": sum(seconds) / BATCHES, "base": base, "tensors": max(peaks)}
        )
    )


def compare(device):
    print(f"\nJoint and loss, batch {BATCH}, on {measure.librispeech_sizes(1)[1]}")
    for precision in ["fp32"] if device == "cpu" else ["fp32", "bf16"]:
        figures = []
        for side in ("torchaudio", "voxfit"):
            found, resident = measure.run([sys.executable, __file__, side, device, precision])
            memory = resident - found["base"] if device == "cpu" else found["tensors"]
            figures.append((found["seconds"], memory))
            print(
                f"  {side:<11}{precision}  {1000 * found['seconds']:9.1f} ms  "
                f"{memory / measure.MIB:7.0f} MiB  loss {found['loss']:.1f}"
            )
        (their_time, their_memory), (time_taken, memory) = figures
        print(
            f"  {their_time / time_taken:.1f} times as fast, in 1/{their_memory / memory:.0f} of the memory"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("side", "device", "precision"):
        parser.add_argument(name)
    one_side(**vars(parser.parse_args()))
