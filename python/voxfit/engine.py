"""Runs one command in the native library."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from voxfit import export, libtorch, text_tokenizers, tokens
from voxfit.console import Console
from voxfit.peers.documents import Settings
from voxfit.reply import Reply, refusal
from voxfit.sources import Sources


class _Host:
    learn_bpe = staticmethod(tokens.learn_bpe)
    open_tokenizer = staticmethod(tokens.open_tokenizer)
    write_tokenizer = staticmethod(text_tokenizers.write)

    def __init__(self, console: Console) -> None:
        self.notice = console.notice
        self.progress = console.progress


def run(
    command: str,
    recipe: str,
    overrides: Mapping[str, object],
    console: Console,
    given: Sequence[str | Path] = (),
) -> Reply:
    """`recipe` is a built-in name, a file, a folder or a hub id. Keys that start with a plus are FunASR's."""
    funasr_words = {key.lstrip("+"): str(value) for key, value in overrides.items() if key.startswith("+")}
    own = {key: value for key, value in overrides.items() if not key.startswith("+")}

    def count_examples(settings: Settings) -> int:
        checked = _call("check", settings, None, {"data.valid": None}, (), console)
        if checked.status != 0:
            raise ValueError(checked.result["error"])
        return int(checked.result["examples"])

    try:
        sources = Sources(
            command in ("train", "plan"),
            own,
            int(os.environ.get("WORLD_SIZE", 1)),
            console.notice,
            count_examples,
        )
        settings, run_folder = sources.resolve(recipe, funasr_words)
        if command == "export":
            out = str(own.get("out", ""))
            return export.run(
                out,
                lambda folder: _call(command, settings, run_folder, own | {"out": folder}, given, console),
            )
        return _call(command, settings, run_folder, own, given, console)
    except UnicodeEncodeError:
        return refusal("A setting is not valid UTF-8. Rename the file that it names.")
    except ValueError as error:
        return refusal(str(error))
    except OSError as error:
        return refusal(f"{error.filename}: {error.strerror}.")


def _call(
    command: str,
    recipe: Settings,
    run_folder: Path | None,
    overrides: Settings,
    given: Sequence[str | Path],
    console: Console,
) -> Reply:
    def encoded(settings: Settings) -> bytes:
        return json.dumps(settings, ensure_ascii=False, default=str).encode()

    try:
        status, result, text = libtorch.native().run(
            command, encoded(recipe), run_folder, encoded(overrides), given, _Host(console)
        )
    finally:
        console.close()
    return Reply(status, json.loads(result), text)
