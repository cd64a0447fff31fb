"""Runs one command in the native library."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voxfit import export, libtorch, text_tokenizers, tokens, tracking
from voxfit.console import Console
from voxfit.peers.documents import Settings, number
from voxfit.reply import Reply, refusal
from voxfit.sources import Sources
from voxfit.workers import place as places
from voxfit.workers import session

if TYPE_CHECKING:
    from voxfit.lent_model import LentModel
    from voxfit.workers.team import Team


@dataclass(frozen=True)
class Hooks:
    """What a Python program adds to a command."""

    on_step: Callable[[dict[str, Any]], bool] | None = None  # returns whether to go on
    model: "LentModel | None" = None


NO_HOOKS = Hooks()


class _Host:
    learn_bpe = staticmethod(tokens.learn_bpe)
    open_tokenizer = staticmethod(tokens.open_tokenizer)
    write_tokenizer = staticmethod(text_tokenizers.write)

    def __init__(self, console: Console, team: "Team | None", hooks: Hooks) -> None:
        self.team = team
        self.model = hooks.model
        self.on_step = (lambda line: on_step(json.loads(line))) if (on_step := hooks.on_step) else None
        self.notice = console.notice
        self.progress = console.progress if team is None or team.rank == 0 else lambda *_: None


@dataclass(frozen=True)
class _Request:
    command: str
    recipe: Settings
    run_folder: Path | None
    overrides: Settings
    given: Sequence[str | Path] = ()
    hooks: Hooks = NO_HOOKS

    def send(self, console: Console, team: "Team | None" = None) -> Reply:
        recipe, overrides = _as_json(self.recipe), _as_json(self.overrides)
        try:
            status, result, text = libtorch.native().run(
                self.command, recipe, self.run_folder, overrides, self.given, _Host(console, team, self.hooks)
            )
        finally:
            console.close()
        return Reply(status, json.loads(result), text)


def _as_json(settings: Settings) -> bytes:
    """JSON has no NaN or infinity. As text, they reach the key that can refuse them."""
    plain = json.loads(json.dumps(settings, default=str), parse_constant=str)
    return json.dumps(plain, ensure_ascii=False).encode()


def run(
    command: str,
    recipe: str,
    overrides: Mapping[str, object],
    console: Console,
    given: Sequence[str | Path] = (),
    hooks: Hooks = NO_HOOKS,
) -> Reply:
    """`recipe` is a built-in name, a file, a folder or a hub id. Keys that start with a plus are FunASR's."""
    try:
        return _run(command, recipe, dict(overrides), console, given, hooks)
    except UnicodeEncodeError:
        return refusal("A setting is not valid UTF-8. Rename the file that it names.")
    except ValueError as error:
        return refusal(str(error))
    except OSError as error:
        return refusal(f"{error.filename}: {error.strerror}.")


def _run(
    command: str,
    recipe: str,
    overrides: Settings,
    console: Console,
    given: Sequence[str | Path],
    hooks: Hooks,
) -> Reply:
    place = places.find(os.environ)
    if command == "doctor":
        return session.doctor(place, overrides)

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
    sources = Sources(command in ("train", "plan"), own, workers_for, notice, count_examples)
    settings, run_folder = (
        (hooks.model.settings(), None) if hooks.model else sources.resolve(recipe, funasr_words)
    )
    project = str(own.pop("wandb", settings.pop("wandb", None)) or "")
    request = _Request(command, settings, run_folder, own, given, hooks)
    if command == "locate" and not run_folder:
        if not (settings | own).get("weights"):
            return refusal(f"{recipe} has no weights. Name a run's folder or a pretrained model.")
        return Reply(0, {"settings": settings})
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
    if hooks.model and place.size > 1:
        from voxfit.workers import cards

        if cards.is_wanted(str(merged.get("device") or "auto").lower()):
            cards.make_current(place.local_rank)
    if command != "train" or given:
        return request.send(console)

    def train(team: "Team | None" = None) -> Reply:
        if not project or place.rank > 0:
            return request.send(console, team)
        with tracking.logging_to(project, Path(str(merged["out"])), hooks.on_step, console.notice) as on_step:
            return replace(request, hooks=replace(hooks, on_step=on_step)).send(console, team)

    if place.size > 1:
        return session.train(place, merged, console, train)
    if number(merged, "devices", 1) == 1:
        return train()
    if hooks != NO_HOOKS:
        return refusal(
            "The workers of `devices` cannot reach this program's Task or on_step. Leave it out, and start "
            "the program with `torchrun --nproc-per-node=N`."
        )
    return session.launch(number(merged, "devices", 1), command, recipe, overrides)
