"""Whole training steps, and the use of a trained model: a peer and voxfit in turns, on the same files.

A peer runs in several ways, and the fastest counts. voxfit's budget is the weights, gradients and optimizer
state, and half of what the leanest way took beyond them.
"""

import argparse
import importlib
import re
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import measure
from workloads import STEPS

WORKLOADS = ["gpt2", "ecapa", "paraformer", "transducer"]
# PyTorch's large tensors otherwise get new pages from the system in every step.
KEPT_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


class Comparison:
    def __init__(self, name, folder, keys, quick):
        self.name, self.folder, self.keys, self.quick = name, folder, keys, quick
        self.workload = importlib.import_module(f"workloads.{name}")
        self.on_cpu = keys["device"] == "cpu"

    def peer_job(self, job, variant="eager", keeps_heap=False):
        script = Path(__file__).with_name("peer_jobs.py")
        words = [job, self.keys["device"], self.keys["precision"], self.name, self.folder, variant]
        return measure.run([sys.executable, script, *words], KEPT_HEAP if keeps_heap else None)[0]

    def in_every_way(self, job, variants):
        heaps = [True] if self.quick else [False, True]
        ways = [(variant, keeps) for variant in variants for keeps in (heaps if self.on_cpu else [False])]
        return {way: self.peer_job(job, *way) for way in ways}

    def in_turns(self, job, ways, ours):
        """The fastest way's name; and medians of its speed, of what `ours` returns and of the machine's
        rates, as all of them drift on a shared machine."""
        way = max(ways, key=lambda own: ways[own]["speed"])
        turns = []
        for turn in range(1 if self.quick else 3):
            theirs = self.peer_job(job, *way) if turn else ways[way]
            turns.append({"theirs": theirs["speed"]} | ours() | self.peer_job("rate"))
        return label_of(way), {key: median(turn[key] for turn in turns) for key in turns[0]}

    def compare_training(self):
        workload, run = self.workload, self.folder / "run"
        recipe, own, flops = workload.prepare(self.folder, 1 if self.on_cpu else 8)
        own |= self.keys | {"steps": STEPS, "out": run}
        ways = self.in_every_way("train", ["eager"] if self.quick else ["eager", "compiled"])
        state, leanest = min((peer["state"], peer["peak"]) for peer in ways.values())
        least = measure.voxfit("plan", recipe, own)[0]["min_bytes"] + 4 * measure.MIB

        def ours():
            shutil.rmtree(run, ignore_errors=True)
            resident = measure.voxfit("train", recipe, own | {"memory": max((state + leanest) // 2, least)})[
                1
            ]
            steps = measure.steps_of(run)[1:]
            return {
                "speed": sum(step["work"] for step in steps) / sum(step["seconds"] for step in steps),
                "peak": resident if self.on_cpu else max(step["peak_bytes"] for step in steps),
            }

        fastest, found = self.in_turns("train", ways, ours)
        print(
            f"{workload.NAME}: {state / measure.MIB:.0f} MiB of weights, gradients and state; "
            f"the product rate is {found['product'] / 1e9:.0f} GFLOP/s"
        )
        sides = {label_of(way): peer for way, peer in ways.items()}
        sides[fastest]["speed"] = found["theirs"]
        sides = {f"{workload.PEER}, {label}": side for label, side in sides.items()} | {"voxfit": found}
        for label, side in sides.items():
            print(
                f"  {label:<36}{side['speed']:10.1f} {workload.UNIT}/s{side['speed'] / found['theirs']:6.2f}x"
                f"{side['speed'] * flops / found['product']:6.0%} of the product rate"
                f"{(side['peak'] - state) / measure.MIB:7.0f} MiB beyond them"
            )

    def compare_use(self):
        """voxfit's time is that of a large job less that of the smallest, which is its start-up."""
        workload, keys = self.workload, self.keys
        narrow = keys["precision"] == "bf16"
        weight_bytes = 2 if narrow else 4
        command, model, sizes, work, demand = workload.prepare_use(self.folder, weight_bytes)
        ways = self.in_every_way("use", ["eager", "bf16 weights"] if narrow else ["eager"])
        leanest = min(peer["peak"] for peer in ways.values())
        if self.on_cpu:
            keys = keys | {"memory": (weight_bytes * workload.PARAMETERS + leanest) // 2}

        def ours():
            start_up = min(measure.timed(command, model, keys | sizes[0])[0] for _ in range(2))
            whole, peak = measure.timed(command, model, keys | sizes[1])
            return {"speed": 1 / (whole - start_up), "peak": peak, "start-up": start_up}

        fastest, found = self.in_turns("use", ways, ours)
        shares = ", ".join(
            f"{total * found['speed'] / found[kind]:.0%} of the {kind} rate of {found[kind] / 1e9:.0f} G/s"
            for kind, total in demand.items()
        )
        print(
            f"  {command}: {work * found['speed']:.1f} {workload.UNIT}/s against "
            f"{work * found['theirs']:.1f} ({fastest}), {found['speed'] / found['theirs']:.2f}x, "
            f"{shares}; {found['peak'] / measure.MIB:.0f} MiB against {leanest / measure.MIB:.0f}; "
            f"starts in {found['start-up']:.1f} s"
        )


def label_of(way):
    variant, keeps_heap = way
    return variant + ", heap kept" * keeps_heap


def report(device, names=WORKLOADS, precision="auto", quick=False):
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "lengths.tsv").write_text("seconds\ttokens\n1\t1\n")
        keys = {"device": device, "precision": precision}
        plan = measure.voxfit("plan", "conformer-ctc", keys | {"data.lengths": Path(scratch) / "lengths.tsv"})
        keys["precision"] = plan[0]["precision"]
    print(f"\nBeside the peers, in {keys['precision']}.")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            comparison = Comparison(name, Path(scratch), keys, quick)
            try:
                comparison.compare_training()
                if hasattr(comparison.workload, "use"):
                    comparison.compare_use()
            except RuntimeError as error:
                # A machine without a network may lack a peer, or a hub's model.
                if not (lack := re.search(r"^(ModuleNotFoundError|OSError): .*", str(error), re.MULTILINE)):
                    raise
                print(f"{name}: left out after {lack[0]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=WORKLOADS, help=", ".join(WORKLOADS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument(
        "--quick", action="store_true", help="one turn, and the peer only uncompiled, with its heap kept"
    )
    given = parser.parse_args()
    report(given.device, given.names, given.precision, given.quick)
