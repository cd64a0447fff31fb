"""How long each command takes from start to end, for a small model and a large one."""

import tempfile
from pathlib import Path

import measure

JOBS = {"conformer-ctc-tiny": 40, "paraformer": 2000}  # clips with AISHELL-1's lengths


def time_commands(recipe, clips, folder, device):
    sizes = measure.aishell_sizes()[:clips]
    data = measure.noise_corpus(folder, sizes, 8400) | {"device": device}
    (folder / "valid.tsv").write_text("".join((folder / "train.tsv").read_text().splitlines(True)[:21]))
    run, training = folder / "run", data | {"out": folder / "run", "batch": 1}

    def seconds(command, source, settings):
        return measure.timed(command, source, settings)[0]

    def beside_the_step(steps):
        return seconds("train", recipe, training | {"steps": steps}) - measure.steps_of(run)[-1]["seconds"]

    return {
        f"check, {clips} new clips": seconds("check", recipe, data),
        "check again": seconds("check", recipe, data),
        "plan": seconds("plan", recipe, data),
        "start and save": beside_the_step(1),
        "resume and save": beside_the_step(2),
        "eval, 20 clips": seconds("eval", run, {"data.valid": folder / "valid.tsv", "device": device}),
        "report": seconds("report", run, {}),
    }


def report(device):
    for recipe, clips in JOBS.items():
        with tempfile.TemporaryDirectory() as scratch:
            times = time_commands(recipe, clips, Path(scratch), device)
        print(f"\nCommands with {recipe}:")
        for label, seconds in times.items():
            print(f"  {label:<26}{seconds:6.1f} s")


if __name__ == "__main__":
    report("cpu")
