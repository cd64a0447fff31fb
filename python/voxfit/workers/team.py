"""Makes the process groups that the native library trains over, after a quick look at the machines and
their links."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from voxfit import libtorch
from voxfit.workers import cards
from voxfit.workers.place import Place
from voxfit.workers.rendezvous import Rendezvous, within

_LONGEST_TEST = 60  # seconds
_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")

# What to try when the all-reduce fails; None unsets a variable.
_FALLBACKS: list[dict[str, str | None]] = [dict.fromkeys(_INTERFACE_VARIABLES)]
_NCCL_FALLBACKS: list[dict[str, str | None]] = [
    {"NCCL_P2P_DISABLE": "1"},
    {"NCCL_SHM_DISABLE": "1"},
    {"NCCL_CUMEM_HOST_ENABLE": "0"},
    {"NCCL_IB_DISABLE": "1"},
    {"NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1", "NCCL_IB_DISABLE": "1"},
]


@dataclass
class Needs:
    device: str = "auto"
    out: str = ""
    patience: float = 300
    thorough: bool = False  # also tests direct copies, which leaves a context on every GPU


class Team:
    """Unless a finding is fatal, its groups are made and tested. Raises WorkerError."""

    def __init__(self, place: Place, needs: Needs, with_fallbacks: bool = True) -> None:
        self.rank, self.size, self.local_size = place.rank, place.size, place.local_size
        self.host_group = self.device_group = ""
        self._needs = needs
        self._environment = dict(os.environ)
        self.rendezvous = Rendezvous(place, needs.patience)
        self.on_cards = cards.is_wanted(needs.device)

        own = json.loads(libtorch.native().machine_facts(needs.out)) | {"local_size": place.local_size}
        if self.on_cards:
            cards.choose(place.local_rank)
            own["gpu"] = cards.facts(needs.thorough)
        if place.spans_machines:
            own["route"] = self._route(place)
        facts = self.rendezvous.gather("facts", own)
        self.hosts = [worker["host"] for worker in facts]
        self.findings = _findings_from(facts)
        if self.is_sound():
            _choose_interface(own)
            self._test(facts, with_fallbacks)

    def is_sound(self) -> bool:
        return not any(finding["fatal"] for finding in self.findings)

    def describe_findings(self) -> str:
        return "\n".join(
            f"{'Error' if own['fatal'] else 'Warning'}, worker {own['rank']} on {self.hosts[own['rank']]}: "
            f"{own['cause']}\n  Fix: {own['fix']}"
            for own in self.findings
        )

    def report_failure(self, message: str) -> None:
        """To the others' watchdogs, which look in the group's store. Only the first is kept."""
        group: Any = dist.group.WORLD
        with contextlib.suppress(OSError, RuntimeError):
            within(2, lambda: group.get_group_store().compare_set("failure", "", message))

    def leave(self) -> None:
        """After a run that all have ended in order, so that the program can make groups again."""
        with contextlib.suppress(OSError, RuntimeError):
            within(10, dist.destroy_process_group)

    def _route(self, place: Place) -> str:
        """On the rendezvous' own machine its name may mean loopback, so there the way to another worker
        counts."""
        own = _address_towards(place.address)
        others = [
            address
            for address in self.rendezvous.gather("route", own)
            if address and not _is_loopback(address)
        ]
        return _address_towards(others[0]) if _is_loopback(own) and others else own

    def _test(self, facts: list[dict[str, Any]], with_fallbacks: bool) -> None:
        with tempfile.TemporaryDirectory(prefix="voxfit-") as scratch:
            log = Path(scratch, "nccl.log")
            if self.on_cards and "NCCL_DEBUG" not in os.environ:
                os.environ |= {"NCCL_DEBUG": "WARN", "NCCL_DEBUG_FILE": str(log)}
            failure = ""
            try:
                within(min(_LONGEST_TEST, self._needs.patience / 2), self._make_groups)
            except (OSError, RuntimeError) as error:
                failure = (log.read_text(errors="replace")[-10_000:] if log.exists() else "") + str(error)
        failures = self.rendezvous.gather("all-reduce", failure)
        if not any(failures):
            return
        self.findings = _findings_from(
            [worker | {"log": own} for worker, own in zip(facts, failures, strict=True)]
        )
        if with_fallbacks:
            self.findings.append({"fatal": True, "rank": 0} | self._find_fallback())

    def _make_groups(self) -> None:
        # The native library's watchdog knows better than c10d's timeouts when to give up.
        never = timedelta(days=20)
        dist.init_process_group(
            "gloo", store=self.rendezvous.store, rank=self.rank, world_size=self.size, timeout=never
        )
        groups = {"cpu": dist.group.WORLD}
        if self.on_cards:
            groups["cuda"] = dist.new_group(backend="nccl", timeout=never)
        for device, group in groups.items():
            pattern = torch.arange(1 << 18, device=device) % 251
            values = (pattern * (self.rank + 1)).float()
            dist.all_reduce(values, group=group)
            if not values.equal((pattern * (self.size * (self.size + 1) // 2)).float()):
                raise RuntimeError(f"its sum on {device} is wrong, so data is damaged on the way")
        self.host_group, self.device_group = (
            groups["cpu"].group_name,
            groups.get("cuda", groups["cpu"]).group_name,
        )

    def _find_fallback(self) -> dict[str, str]:
        """NCCL reads its variables once, so each is tried by new processes, one for each worker."""
        needs = replace(self._needs, thorough=False)
        request = json.dumps([asdict(replace(self.rendezvous.place, serves=False)), asdict(needs)])
        chosen_by_user = any(
            self.rendezvous.gather("chosen", any(name in self._environment for name in _INTERFACE_VARIABLES))
        )
        for number, change in enumerate(
            (_FALLBACKS if chosen_by_user else []) + (_NCCL_FALLBACKS if self.on_cards else [])
        ):
            environment = {
                name: value for name, value in (self._environment | change).items() if value is not None
            }
            worked = False
            with contextlib.suppress(subprocess.TimeoutExpired):
                line = [sys.executable, "-m", __name__, request]
                worked = (
                    subprocess.run(
                        line, env=environment, capture_output=True, timeout=0.9 * needs.patience, check=False
                    ).returncode
                    == 0
                )
            if all(self.rendezvous.gather(f"fallback-{number}", worked)):
                words = " ".join(
                    f"{name}={value}" if value else f"{name} unset" for name, value in change.items()
                )
                return {
                    "cause": f"The all-reduce works with {words}.",
                    "fix": "Run with that until the cause is mended.",
                }
        return {"cause": "No fallback makes the all-reduce work.", "fix": "Mend the cause above."}


def _findings_from(facts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return list(json.loads(libtorch.native().findings(json.dumps(facts))))


def _is_loopback(address: str) -> bool:
    return address.startswith("127.") or address == "::1"


def _address_towards(host: str) -> str:
    """Connecting a datagram socket only looks the route up; nothing is sent."""
    try:
        family, kind, _, _, target = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            return str(probe.getsockname()[0])
    except OSError:
        return ""


def _choose_interface(facts: dict[str, Any]) -> None:
    """Unless the user has: loopback on one machine; across machines, for Gloo, the one that leads to the
    others."""
    route = facts.get("route", "127.0.0.1")
    for name, interface in facts["interfaces"].items():
        if route in interface["addresses"]:
            for variable in _INTERFACE_VARIABLES[: 1 if "route" in facts else 2]:
                os.environ.setdefault(variable, name)


if __name__ == "__main__":
    _place, _needs = json.loads(sys.argv[1])
    _team = Team(Place(**_place), Needs(**_needs), with_fallbacks=False)
    os._exit(0 if _team.is_sound() else 1)
