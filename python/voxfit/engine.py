"""Runs one command in the native library."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from voxfit import export, libtorch, text_tokenizers, tokens
from voxfit.console import Console
from voxfit.peers.documents import Settings, number
from voxfit.reply import Reply, refusal
from voxfit.sources import Sources
from voxfit.workers import place as places
from voxfit.workers import session

if TYPE_CHECKING:
    from voxfit.workers.team import Team


class _Host:
    learn_bpe = staticmethod(tokens.learn_bpe)
    open_tokenizer = staticmethod(tokens.open_tokenizer)
    write_tokenizer = staticmethod(text_tokenizers.write)

    def __init__(self, console: Console, team: "Team | None") -> None:
        self.team = team
        self.notice = console.notice
        self.progress = console.progress if team is None or team.rank == 0 else lambda *_: None


@dataclass(frozen=True)
class _Request:
    command: str
    recipe: Settings
    run_folder: Path | None
    overrides: Settings
    given: Sequence[str | Path] = ()

    def send(self, console: Console, team: "Team | None" = None) -> Reply:
        recipe, overrides = (
            json.dumps(own, ensure_ascii=False, default=str).encode() for own in (self.recipe, self.overrides)
        )
        try:
            status, result, text = libtorch.native().run(
                self.command, recipe, self.run_folder, overrides, self.given, _Host(console, team)
            )
        finally:
            console.close()
        return Reply(status, json.loads(result), text)


def run(
    command: str,
    recipe: str,
    overrides: Mapping[str, object],
    console: Console,
    given: Sequence[str | Path] = (),
) -> Reply:
    """`recipe` is a built-in name, a file, a folder or a hub id. Keys that start with a plus are FunASR's."""
    try:
        return _run(command, recipe, dict(overrides), console, given)
    except UnicodeEncodeError:
        return refusal("A setting is not valid UTF-8. Rename the file that it names.")
    except ValueError as error:
        return refusal(str(error))
    except OSError as error:
        return refusal(f"{error.filename}: {error.strerror}.")


def _run(
    command: str, recipe: str, overrides: Settings, console: Console, given: Sequence[str | Path]
) -> Reply:
    place = places.find(os.environ)
    if command == "doctor":
        return session.doctor(place, overrides)
    if command != "train" and place.rank > 0:
        return Reply(0, {})

    def count_examples(settings: Settings) -> int:
        checked = _Request("check", settings, None, {"data.valid": None}).send(console)
        if checked.status != 0:
            raise ValueError(checked.result["error"])
        return int(checked.result["examples"])

    def workers_for(out: object) -> int:
        """Those that the run began with, so that its batch stays the same on any number."""
        now = place.size if place.size > 1 else number(own, "devices", 1)
        return int(number(session.stored_settings(own.get("out", out)), "batch_workers", now))

    own = {key: value for key, value in overrides.items() if not key.startswith("+")}
    funasr_words = {key.lstrip("+"): str(value) for key, value in overrides.items() if key.startswith("+")}
    notice = console.notice if place.rank == 0 and not place.folder else lambda _: None
    settings, run_folder = Sources(
        command in ("train", "plan"), own, workers_for, notice, count_examples
    ).resolve(recipe, funasr_words)
    request = _Request(command, settings, run_folder, own, given)
    if command == "export":
        return export.run(
            str(own.get("out", "")),
            lambda folder: replace(request, overrides=own | {"out": folder}).send(console),
        )

    merged = session.stored_settings(run_folder) | {"out": run_folder} | settings | own
    if place.size > 1 and number(own, "devices", place.size) not in (place.size, place.local_size):
        return refusal(
            f"devices is {own['devices']}, but the launcher has started {place.local_size} of {place.size} "
            "workers on this machine. Start one for each device, and leave devices out."
        )
    if command == "train" and place.size > 1:
        return session.train(place, merged, console, lambda team: request.send(console, team))
    if command == "train" and not given and number(merged, "devices", 1) != 1:
        return session.launch(number(merged, "devices", 1), command, recipe, overrides)
    return request.send(console)
