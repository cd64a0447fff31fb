"""The whole job, on digit strings that espeak-ng speaks."""

import random
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from voxfit import engine
from voxfit.console import Console
from voxfit.reply import Reply, refusal

_DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_VOICES = [
    f"{accent}+{speaker}" for accent in ("en-us", "en-gb") for speaker in ("m1", "m3", "m7", "f2", "f4")
]
_SETTINGS = {"memory": "1GiB", "epochs": 12, "batch": 8}
_TRAINING_CLIPS = 400
_TEST_CLIPS = 40
_SHOWN_CLIPS = 8


def _speak(folder: Path, name: str, count: int, spoken: set[str]) -> dict[Path, str]:
    """Write clips of strings that are not yet in `spoken`, and their manifest."""
    draw = random.Random(name)
    texts: dict[Path, str] = {}
    commands = []
    while len(texts) < count:
        text = " ".join(draw.choices(_DIGITS, k=draw.randint(2, 5)))
        if text in spoken:
            continue
        spoken.add(text)
        clip = folder / f"{name}-{len(texts):03}.wav"
        texts[clip] = text
        manner = [
            "-v",
            draw.choice(_VOICES),
            "-s",
            str(draw.randint(140, 190)),
            "-p",
            str(draw.randint(35, 65)),
        ]
        commands.append(["espeak-ng", *manner, "-w", str(clip), text])
    with ThreadPoolExecutor() as pool:
        list(pool.map(subprocess.check_call, commands))
    rows = [f"{clip.name}\t{text}\n" for clip, text in texts.items()]
    (folder / f"{name}.tsv").write_text("path\ttext\n" + "".join(rows))
    return texts


def run(overrides: Mapping[str, str], console: Console) -> Reply:
    if shutil.which("espeak-ng") is None:
        error = "The demo needs espeak-ng. On Debian or Ubuntu: sudo apt-get install espeak-ng"
        return refusal(error)
    with tempfile.TemporaryDirectory(prefix="voxfit-demo-") as scratch:
        folder = Path(scratch)
        console.notice(
            f"Making {_TRAINING_CLIPS} + {_TEST_CLIPS} clips of synthetic speech: "
            f"espeak-ng says digit strings in {len(_VOICES)} voices."
        )
        spoken: set[str] = set()
        _speak(folder, "train", _TRAINING_CLIPS, spoken)
        unseen = _speak(folder, "test", _TEST_CLIPS, spoken)

        settings: dict[str, object] = {
            "data.train": folder / "train.tsv",
            "data.valid": folder / "test.tsv",
            "out": folder / "run",
        }
        settings |= {
            key: value for key, value in _SETTINGS.items() if key != "epochs" or "steps" not in overrides
        }
        settings |= overrides
        trained = engine.run("train", "conformer-transducer-tiny", settings, console)
        if trained.status != 0 or "valid" not in trained.result:
            return trained
        machine = {key: value for key, value in settings.items() if key in ("device", "memory", "threads")}
        heard = engine.run("transcribe", str(settings["out"]), machine, console, list(unseen)[:_SHOWN_CLIPS])
        if heard.status != 0:
            return heard

    pairs = [
        {"said": unseen[Path(clip["path"])], "heard": clip["text"]} for clip in heard.result["transcripts"]
    ]
    wer = trained.result["valid"]["wer"]
    lines = [
        "Clips that training never saw:",
        *(f"  said  {pair['said']}\n  heard {pair['heard']}\n" for pair in pairs),
        f"Word error rate on {_TEST_CLIPS} unseen synthetic clips: {wer:.1%}. Real speech is much harder.",
    ]
    return Reply(0, {"synthetic": True, "wer": wer, "transcripts": pairs}, "\n".join(lines))
