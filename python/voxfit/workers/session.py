"""A command on one worker among several, or on the launcher that starts them."""

import json
import os
import socket
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from voxfit.console import Console
from voxfit.peers.documents import Settings, number, read_json, suggestion
from voxfit.reply import FAILED, Reply, UsersError, refusal
from voxfit.workers import launcher
from voxfit.workers.place import Place

if TYPE_CHECKING:
    from voxfit.workers.team import Team

_DOCTORS_KEYS = ("device", "devices", "out", "worker_timeout")


def stored_settings(run: object) -> Settings:
    """Empty if it is not a run, or a damaged one, which the native library will say."""
    try:
        return dict(read_json(Path(str(run), "run.json"))["settings"]) if run else {}
    except (KeyError, TypeError, ValueError):
        return {}


def launch(count: float, command: str, recipe: str, overrides: Settings) -> Reply:
    if not (count.is_integer() and 1 < count <= 1024):
        return refusal(f"devices is {count:g}, but must be a whole number from 1 to 1024.")
    words = [
        f"{key}={json.dumps(value) if isinstance(value, list) else value}"
        for key, value in overrides.items()
        if value is not None
    ]
    return launcher.run(int(count), [command, *filter(None, [recipe]), *words])


def with_team(
    place: Place, settings: Settings, job: "Callable[[Team], Reply]", thorough: bool = False
) -> Reply:
    """Whatever goes wrong here, the other workers learn of it."""
    # torchrun sets this for want of knowing better. Unset, the workers share their machine's cores evenly.
    if (
        place.local_size > 1
        and "TORCHELASTIC_RUN_ID" in os.environ
        and os.environ.get("OMP_NUM_THREADS") == "1"
    ):
        del os.environ["OMP_NUM_THREADS"]
    from voxfit.workers.rendezvous import WorkerError
    from voxfit.workers.team import Needs, Team

    needs = Needs(
        str(settings.get("device") or "auto").lower(),
        str(settings.get("out") or ""),
        max(number(settings, "worker_timeout", 300), 1),
        thorough,
    )
    try:
        team = Team(place, needs)
    except WorkerError as error:
        return Reply(FAILED, {"error": str(error), "worker_lost": True})
    try:
        reply = job(team)
    except UsersError as error:
        team.report_failure(
            f"Worker {place.rank} on {socket.gethostname()} failed: {error}".partition("\n")[0]
        )
        raise
    except Exception as error:
        traceback.print_exc()
        reply = Reply(FAILED, {"error": f"{type(error).__name__}: {error}"})
    if "error" not in reply.result and not place.folder and not thorough:
        team.leave()
    if "error" not in reply.result or not team.is_sound():
        return reply
    message = reply.result["error"]
    named = (
        message
        if "worker_lost" in reply.result
        else f"Worker {place.rank} on {socket.gethostname()} failed: {message}"
    )
    team.report_failure(named.partition("\n")[0])
    return Reply(reply.status, reply.result | {"error": named}, reply.text) if place.rank > 0 else reply


def train(place: Place, settings: Settings, console: Console, run: "Callable[[Team], Reply]") -> Reply:
    def job(team: "Team") -> Reply:
        if not team.is_sound():
            return Reply(
                FAILED,
                {
                    "error": f"The workers cannot train together.\n{team.describe_findings()}",
                    "findings": team.findings,
                },
            )
        if team.on_cards and team.findings and place.rank == 0:
            console.notice(team.describe_findings())
        return run(team)

    return with_team(place, settings, job)


def doctor(place: Place, settings: Settings) -> Reply:
    for key in settings.keys() - set(_DOCTORS_KEYS):
        return refusal(f'Unknown key "{key}".{suggestion(key, _DOCTORS_KEYS)}')
    if place.size == 1:
        import torch

        on_cards = 0 if settings.get("device") == "cpu" else torch.cuda.device_count()
        count = number(settings, "devices", on_cards or 2)
        if count != 1:
            return launch(count, "doctor", "", settings)

    def job(team: "Team") -> Reply:
        result = {
            "workers": team.size,
            "hosts": team.hosts,
            "device": "cuda" if team.on_cards else "cpu",
            "findings": team.findings,
        }
        if not team.is_sound():
            return Reply(
                FAILED, result | {"error": "The workers cannot train together."}, team.describe_findings()
            )
        library = "NCCL" if team.on_cards else "Gloo"
        passed = f"An all-reduce among {team.size} workers over {library} gave the right sum."
        team.rendezvous.gather("done", True)
        return Reply(0, result, f"{team.describe_findings() or 'No findings.'}\n{passed}")

    if place.size > 1:
        return with_team(place, settings, job, thorough=True)
    with tempfile.TemporaryDirectory(prefix="voxfit-") as folder:
        return with_team(Place(folder=folder), settings, job, thorough=True)
