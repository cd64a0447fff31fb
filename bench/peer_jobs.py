"""The jobs of side_by_side.py that need PyTorch. Each runs in a process of its own."""

import importlib
import resource
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import measure
import torch
from workloads import STEPS


@dataclass
class Machine:
    """The peer's side."""

    device: str
    precision: str
    variant: str = "eager"

    @property
    def threads(self):
        return torch.get_num_threads()

    def autocast(self):
        return torch.autocast(self.device, torch.bfloat16, enabled=self.precision == "bf16")

    def tune(self, *modules):
        """Applies the variant to these parts of a model."""
        for module in modules:
            if self.variant == "compiled":
                module.compile()
            for layer in module.modules() if self.variant == "bf16 weights" else []:
                if any(own.dim() > 1 for own in layer.parameters(recurse=False)):
                    layer.to(torch.bfloat16)

    def peak(self):
        if self.device == "cuda":
            return torch.cuda.max_memory_reserved()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    def seconds_of(self, job):
        start = time.perf_counter()
        job()
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start


def product_rate(machine):
    """The best of the libraries' square products, in FLOP/s."""
    side, kind = 8192 if machine.device == "cuda" else 2048, machine.precision
    square = torch.rand(side, side, device=machine.device).to(
        torch.bfloat16 if kind == "bf16" else torch.float
    )
    jobs = [lambda: square @ square]
    if machine.device == "cpu" and kind == "fp32":  # which PyTorch gives to MKL, though oneDNN may be faster
        blocked = square.to_mkldnn()
        jobs.append(lambda: torch.nn.functional.linear(blocked, blocked))
    return 2 * side**3 / min(machine.seconds_of(job) for job in jobs for _ in range(20))


def reading_rate(machine):
    """Of memory far larger than the caches, in bytes a second."""
    values = torch.ones(1 << 28, device=machine.device)
    return values.nbytes / min(machine.seconds_of(values.sum) for _ in range(20))


def train_peer(workload, folder, machine):
    optimizer, epoch = workload.peer(folder, machine)
    parameters = [own for group in optimizer.param_groups for own in group["params"]]

    def step():
        loss, work = next(steps)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 5)
        optimizer.step()
        optimizer.zero_grad()
        works.append(work)

    # A compiled model first meets every shape that it will be timed on.
    for _ in range(2 if machine.variant == "compiled" else 1):
        steps, works = epoch(), []
        seconds = [machine.seconds_of(step) for _ in range(STEPS)]
    moments = [own for state in optimizer.state.values() for own in state.values()]
    return {
        "speed": sum(works[1:]) / sum(seconds[1:]),
        "state": sum(own.nbytes for own in 2 * parameters + moments),
        "peak": machine.peak(),
    }


def use_peer(workload, folder, machine):
    warm_up, job = workload.use(folder, machine)
    with torch.inference_mode(), machine.autocast():
        warm_up()
        return {"speed": 1 / machine.seconds_of(job), "peak": machine.peak()}


def do_job(job, device, precision, name, folder, variant):
    machine = Machine(device, precision, variant)
    if job == "rate":
        return {"product": product_rate(machine), "reading": reading_rate(machine)}
    workload = importlib.import_module(f"workloads.{name}")
    if job == "train":
        return train_peer(workload, Path(folder), machine)
    return use_peer(workload, Path(folder), machine)


if __name__ == "__main__":
    measure.answer(lambda: do_job(*sys.argv[1:]))
