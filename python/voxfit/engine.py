"""Runs one command in the native library."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voxfit import libtorch, recipe_files
from voxfit.console import Console
from voxfit.tokens import Tokenizer, learn_bpe, open_tokenizer

BAD_INPUT = 2


@dataclass(frozen=True)
class Reply:
    status: int
    result: dict[str, Any]  # has "error" if the command failed
    text: str = ""


class _Host:
    def __init__(self, console: Console) -> None:
        self.notice = console.notice
        self.progress = console.progress

    def learn_bpe(self, text: Path, pieces: int, model: Path) -> None:
        learn_bpe(text, pieces, model)

    def open_tokenizer(self, file: Path) -> Tokenizer:
        return open_tokenizer(file)


def run(
    command: str, recipe: str, overrides: Mapping[str, object], console: Console, files: Sequence[Path] = ()
) -> Reply:
    """`recipe` is a built-in name, a YAML file or a run's folder."""
    try:
        settings, run_folder = recipe_files.resolve(recipe)
        encoded = json.dumps(dict(overrides), ensure_ascii=False, default=str)
        encoded.encode()
    except UnicodeEncodeError:
        return Reply(BAD_INPUT, {"error": "A setting is not valid UTF-8. Rename the file that it names."})
    except ValueError as error:
        return Reply(BAD_INPUT, {"error": str(error)})

    libtorch.load()
    from voxfit import _native

    try:
        status, result, text = _native.run(command, settings, run_folder, encoded, files, _Host(console))
    finally:
        console.close()
    return Reply(status, json.loads(result), text)
