"""Whole training steps, and the use of a trained model: each peer, then voxfit on the same files.

voxfit's budget is the weights, gradients and optimizer state, and half of what the peer took beyond them.
"""

import argparse
import importlib
import re
import resource
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import measure
from workloads import STEPS

WORKLOADS = ["gpt2", "ecapa", "paraformer", "transducer"]


@dataclass
class Machine:
    """The peer's side."""

    device: str
    precision: str

    @property
    def threads(self):
        import torch

        return torch.get_num_threads()

    def autocast(self):
        import torch

        return torch.autocast(self.device, torch.bfloat16, enabled=self.precision == "bf16")

    def seconds_of(self, job):
        import torch

        start = time.perf_counter()
        job()
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start


def product_rate(machine):
    """The best of the library's square products, in FLOP/s."""
    import torch

    side, kind = 8192 if machine.device == "cuda" else 2048, machine.precision
    square = torch.rand(side, side, device=machine.device).to(
        torch.bfloat16 if kind == "bf16" else torch.float
    )
    return 2 * side**3 / min(machine.seconds_of(lambda: square @ square) for _ in range(8))


def reading_rate(machine):
    """Of memory far larger than the caches, in bytes a second."""
    import torch

    values = torch.ones(1 << 28, device=machine.device)
    return values.nbytes / min(machine.seconds_of(values.sum) for _ in range(8))


def train_peer(workload, folder, machine, variant):
    import torch

    optimizer, steps = workload.peer(folder, machine, variant)
    parameters = [own for group in optimizer.param_groups for own in group["params"]]
    works = []

    def step():
        loss, work = next(steps)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 5)
        optimizer.step()
        optimizer.zero_grad()
        works.append(work)

    seconds = [machine.seconds_of(step) for _ in range(STEPS)]
    moments = [own for state in optimizer.state.values() for own in state.values()]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "speed": sum(works[1:]) / sum(seconds[1:]),
        "state": sum(own.nbytes for own in 2 * parameters + moments),
        "peak": peak if machine.device == "cpu" else torch.cuda.max_memory_reserved(),
    }


def use_peer(workload, folder, machine):
    import torch

    warm_up, job = workload.use(folder, machine)
    with torch.inference_mode(), machine.autocast():
        warm_up()
        return machine.seconds_of(job)


def in_a_process(job, keys, *words):
    return measure.run([sys.executable, __file__, "--job", job, keys["device"], keys["precision"], *words])


def compare_training(name, folder, keys, rate):
    workload = importlib.import_module(f"workloads.{name}")
    recipe, own, flops = workload.prepare(folder, 1 if keys["device"] == "cpu" else 8)
    peers = {variant: in_a_process("train", keys, name, folder, variant)[0] for variant in workload.VARIANTS}
    best = max(peers.values(), key=lambda peer: peer["speed"])
    own |= keys | {"steps": STEPS, "out": folder / "run"}
    least = measure.voxfit("plan", recipe, own)[0]["min_bytes"] + 4 * measure.MIB
    budget = max((best["state"] + best["peak"]) // 2, least)
    _, resident = measure.voxfit("train", recipe, own | {"memory": budget})
    steps = measure.steps_of(folder / "run")[1:]
    ours = {
        "speed": sum(step["work"] for step in steps) / sum(step["seconds"] for step in steps),
        "peak": resident if keys["device"] == "cpu" else max(step["peak_bytes"] for step in steps),
    }
    print(f"{workload.NAME}: {best['state'] / measure.MIB:.0f} MiB of weights, gradients and state")
    for label, side in [*((f"{workload.PEER}, {own}", peers[own]) for own in peers), ("voxfit", ours)]:
        print(
            f"  {label:<24}{side['speed']:10.1f} {workload.UNIT}/s{side['speed'] / best['speed']:6.2f}x"
            f"{side['speed'] * flops / rate:6.0%} of the product rate"
            f"{(side['peak'] - best['state']) / measure.MIB:7.0f} MiB beyond them"
        )
    return workload


def compare_use(name, workload, folder, keys, rates):
    """voxfit's time is that of a large job less that of the smallest, which is its start-up."""
    command, model, sizes, work, demand = workload.prepare_use(folder)
    theirs, their_peak = in_a_process("use", keys, name, folder)
    if keys["device"] == "cpu":
        keys = keys | {"memory": (4 * workload.PARAMETERS + their_peak) // 2}
    times = [measure.timed(command, model, keys | size) for size in (sizes[0], *sizes)]
    (start_up, _), (whole, peak) = times[1:]
    ours = whole - start_up
    shares = ", ".join(
        f"{total / ours / rates[kind]:.0%} of the {kind} rate" for kind, total in demand.items()
    )
    print(
        f"  {command}: {work / ours:.1f} {workload.UNIT}/s against {work / theirs:.1f}, "
        f"{theirs / ours:.2f}x, {shares}; "
        f"{peak / measure.MIB:.0f} MiB against {their_peak / measure.MIB:.0f}; "
        f"starts in {start_up:.1f} s"
    )


def report(device, names=WORKLOADS):
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "lengths.tsv").write_text("seconds\ttokens\n1\t1\n")
        lengths = {"data.lengths": Path(scratch) / "lengths.tsv", "device": device}
        keys = {
            "device": device,
            "precision": measure.voxfit("plan", "conformer-ctc", lengths)[0]["precision"],
        }
    rates = in_a_process("rate", keys)[0]
    print(
        f"\nBeside the peers, in {keys['precision']}. The product rate is "
        f"{rates['product'] / 1e9:.0f} GFLOP/s, and the reading rate {rates['reading'] / 1e9:.0f} GB/s."
    )
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                workload = compare_training(name, Path(scratch), keys, rates["product"])
                if hasattr(workload, "use"):
                    compare_use(name, workload, Path(scratch), keys, rates)
            except RuntimeError as error:
                # A machine without a network may lack a peer, or a hub's model.
                if not (lack := re.search(r"^(ModuleNotFoundError|OSError): .*", str(error), re.MULTILINE)):
                    raise
                print(f"{name}: left out after {lack[0]}")


def do_job(job, device, precision, name="", folder="", variant=""):
    machine = Machine(device, precision)
    if job == "rate":
        return {"product": product_rate(machine), "reading": reading_rate(machine)}
    workload = importlib.import_module(f"workloads.{name}")
    if job == "train":
        return train_peer(workload, Path(folder), machine, variant)
    return use_peer(workload, Path(folder), machine)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=WORKLOADS, help=", ".join(WORKLOADS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job:
        measure.answer(lambda: do_job(*given.job))
    else:
        report(given.device, given.names)
