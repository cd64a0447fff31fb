"""Taking a run over from a `checkpoint-N` folder of Transformers' Trainer."""

import math
from collections.abc import Callable
from pathlib import Path

from voxfit import torch_files
from voxfit.peers import transformers_model
from voxfit.peers.documents import Settings, number, read_json


def is_one(folder: Path) -> bool:
    return (folder / "trainer_state.json").exists() and (folder / "optimizer.pt").exists()


def settings_of(folder: Path, model: Settings) -> Settings:
    """Its place in the run, its moments, and what it says of its optimizer and schedule."""
    state = read_json(folder / "trainer_state.json")
    step, epoch, last_step = (number(state, key, 0) for key in ("global_step", "epoch", "max_steps"))
    if min(step, epoch, last_step) <= 0:
        raise ValueError(f"{folder / 'trainer_state.json'}: needs global_step, epoch and max_steps above 0.")
    moments, options = torch_files.moments_of(
        folder / "optimizer.pt", _groupings(transformers_model.parameter_names(model))
    )
    peak = number(options, "initial_lr", options["lr"])
    epochs = number(state, "num_train_epochs", 0)
    was_at_peak = any(
        line.get("learning_rate") == peak and line.get("step", step) < step
        for line in state.get("log_history", [])
    )
    return {
        "start.step": step,
        "start.epoch": epoch,
        "start.moments": str(moments),
        "optimizer.lr": peak,
        "optimizer.beta1": options["betas"][0],
        "optimizer.beta2": options["betas"][1],
        "optimizer.epsilon": options["eps"],
        "optimizer.weight_decay": options["weight_decay"],
        **(
            {"epochs": epochs}
            if abs(last_step * epoch / step - epochs) < 1e-3
            else {"steps": last_step, "epochs": None}
        ),
    } | _schedule(options["lr"] / peak if peak else 1, step, last_step, was_at_peak)


def _groupings(names: list[str]) -> list[list[list[str]]]:
    """The Trainer decays the first of two groups. Its older versions spared only biases, not GPT-2's
    norms."""

    def split(is_spared: Callable[[str], bool]) -> list[list[str]]:
        return [[name for name in names if is_spared(name) == spared] for spared in (False, True)]

    return [
        split(lambda name: name.endswith("bias") or "ln_" in name),
        split(lambda name: name.endswith("bias")),
        [names],
    ]


def _schedule(factor: float, step: float, last_step: float, was_at_peak: bool) -> Settings:
    """A checkpoint stores its rate but not its schedule. A linear one's warm-up is the whole number that
    gives that rate."""
    if factor == 1:  # or else a warm-up ends just here
        return {"schedule.decay": "constant" if was_at_peak else None}
    if step == last_step:
        return {}
    if factor > 0:
        after, within = last_step - (last_step - step) / factor, step / factor
        for warmup, is_possible in ((after, -1e-3 < after <= step), (within, step <= within < last_step)):
            if is_possible and abs(warmup - round(warmup)) < 1e-3:
                return {"schedule.decay": "linear", "schedule.warmup": round(warmup)}
    return {"schedule.decay": None}


def global_batch(folder: Path, blocks: int, on_each_device: int | None) -> int:
    """Nor does it store how many devices it had. That follows from the steps that an epoch of so many
    blocks took."""
    state = read_json(folder / "trainer_state.json")
    steps = round(state["global_step"] / state["epoch"])
    unit = int(number(state, "train_batch_size", on_each_device or 1))
    around = max(1, round(blocks / max(steps, 1) / unit))
    batch = min(
        (unit * count for count in (around, around + 1)),
        key=lambda size: abs(math.ceil(blocks / size) - steps),
    )
    if abs(math.ceil(blocks / batch) - steps) > 1 + steps / 50:
        raise ValueError(
            f"{folder} took {steps} steps an epoch, which {blocks} blocks do not give in batches of any "
            f"multiple of {unit}. "
            "Check data.train and block, or set batch."
        )
    return batch
