"""What a tight budget costs, and what planning costs."""

import itertools
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import measure

# Conformer-M with fewer layers, so that it ends in minutes on two cores.
MODEL = {"model.layers": 6, "model.joint_width": 256, "augment.speeds": 1, "steps": 3}


def compare_with_a_quarter(label, sizes, settings, folder):
    folder.mkdir()
    settings = {**MODEL, **measure.noise_corpus(folder, sizes, 499), **settings, "batch": len(sizes)}

    def train(name, budget):
        trained, _ = measure.voxfit(
            "train", "conformer-transducer", {**settings, **budget, "out": folder / name}
        )
        return trained["plan"], statistics.median(
            step["seconds"] for step in measure.steps_of(folder / name)[1:]
        )

    ample, ample_seconds = train("ample", {})
    tight, seconds = train("tight", {"memory": ample["peak_bytes"] - ample["parts"]["activations"] * 3 // 4})
    print(
        f"  {label}: {ample_seconds / seconds:.0%} of the speed, "
        f"with {tight['micro_batches']:.0f} micro-batches "
        f"and {tight['recomputed_blocks']} blocks recomputed"
    )


def packing_share(device, folder):
    """For the smallest model, whose steps are the cheapest, and short clips."""
    folder.mkdir()
    sizes = [(seconds / 4, tokens // 12) for seconds, tokens in measure.librispeech_sizes(300)[0]]
    settings = {**measure.noise_corpus(folder, sizes, 99), "device": device, "steps": 100}
    ample, _ = measure.voxfit("plan", "conformer-transducer-tiny", settings)
    quarter = ample["peak_bytes"] - ample["parts"]["activations"] * 3 // 4
    for name, budget in [("ample", "auto"), ("a quarter", max(quarter, ample["min_bytes"]))]:
        run = folder / name
        measure.voxfit("train", "conformer-transducer-tiny", {**settings, "memory": budget, "out": run})
        packing, _ = measure.run([sys.executable, __file__, run / "run.json"])
        step = statistics.mean(step["seconds"] for step in measure.steps_of(run))
        print(f"  {name}: {1000 * packing:.2f} ms, {packing / step:.2%} of a step")


def report(device):
    print("\nA quarter of the activations' memory")
    scale = 1 if device == "cpu" else 8
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        compare_with_a_quarter(
            "splitting", measure.librispeech_sizes(8 * scale)[0], {"device": device}, folder / "a"
        )
        deeper = {"device": device, "model.layers": 16, "model.subsampling_channels": 64}
        compare_with_a_quarter("recomputing", [(40 * scale, 100)], deeper, folder / "b")

        rows = itertools.islice(itertools.cycle(measure.librispeech_sizes(85_000)[0]), 1_000_000)
        with (folder / "lengths.tsv").open("w") as table:
            table.write("seconds\ttokens\n")
            table.writelines(f"{seconds:.3f}\t{tokens}\n" for seconds, tokens in rows)
        start = time.perf_counter()
        card = {"device": "cuda", "memory": "11GiB"}
        measure.voxfit("plan", "conformer-transducer", {"data.lengths": folder / "lengths.tsv", **card})
        print(f"\nPlanning 1,000,000 utterances: {time.perf_counter() - start:.1f} s")

        print("\nSplitting a step of the tiny model")
        packing_share(device, folder / "c")


if __name__ == "__main__":
    import voxfit_probe

    print(
        voxfit_probe.packing_seconds(json.dumps(json.loads(Path(sys.argv[1]).read_text())["settings"]), "{}")
    )
