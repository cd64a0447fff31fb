"""Completes the folder that the native library begins, in the toolkit's format, and moves it into place."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from voxfit.peers import funasr_model, speakerlab, transformers_model
from voxfit.reply import Reply

_PEERS = {
    "paraformer": ("FunASR", funasr_model.export),
    "gpt2": ("Transformers", transformers_model.export),
    "ecapa": ("3D-Speaker", speakerlab.export),
}


def run(out: str | None, begin: Callable[[Path], Reply]) -> Reply:
    """`begin` fills an empty folder, and replies with the run's settings. Raises ValueError."""
    if not out:
        raise ValueError("out is not set. Add out=FOLDER, where the model will be written.")
    final = Path(out).resolve()
    if final.exists() and (not final.is_dir() or any(final.iterdir())):
        raise ValueError(f'out is "{out}", which is not empty. Choose another folder.')
    final.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".voxfit-", dir=final.parent) as scratch:
        folder = Path(scratch, "model")
        folder.mkdir()
        begun = begin(folder)
        if begun.status != 0:
            return begun
        settings = begun.result["settings"]
        if settings.get("dropout") is not None:
            settings |= {key: settings["dropout"] for key in settings if key.endswith("dropout")}
        peer, complete = _PEERS[settings["model.family"]]
        complete(settings, folder, final)
        folder.replace(final)
    return Reply(0, {"out": out, "toolkit": peer}, f"Wrote {out}, which {peer} loads.")
