"""The store through which the workers find each other, with a deadline on every wait."""

import json
import socket
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from datetime import timedelta
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

import torch.distributed as dist

from voxfit.workers.place import Place

_Result = TypeVar("_Result")


class WorkerError(Exception):
    """Trouble with the machines, or with another worker."""


def within(seconds: float, job: Callable[[], _Result]) -> _Result:
    """Raises TimeoutError, and leaves the job behind: c10d's calls cannot be called off."""
    result: Future[_Result] = Future()

    def work() -> None:
        try:
            result.set_result(job())
        except Exception as error:
            result.set_exception(error)

    thread = Thread(target=work, daemon=True)
    thread.start()
    thread.join(seconds)
    if not result.done():
        raise TimeoutError(f"no answer within {seconds:g} s")
    return result.result()


class Rendezvous:
    def __init__(self, place: Place, patience: float) -> None:
        self.place = place
        self._patience = patience
        try:
            shared = within(patience + 5, self._connect)
        except (OSError, RuntimeError) as error:
            raise WorkerError(
                f"Worker {place.rank} on {socket.gethostname()} cannot {'open' if place.serves else 'reach'} "
                "the rendezvous at "
                f"{place.address}:{place.port}: {str(error).partition(chr(10))[0]}. Check the address, the "
                "port and the firewall."
            ) from error
        self.store = dist.PrefixStore(self._agree_on_attempt(dist.PrefixStore("voxfit", shared)), shared)

    def _connect(self) -> Any:
        place, timeout = self.place, timedelta(seconds=self._patience)
        if place.folder:
            return dist.FileStore(str(Path(place.folder, "store")), -1)
        if not place.serves:
            return dist.TCPStore(place.address, place.port, timeout=timeout)
        listener = None if place.spans_machines else socket.create_server(("127.0.0.1", place.port)).detach()
        return dist.TCPStore(place.address, place.port, None, True, timeout, False, master_listen_fd=listener)

    def _agree_on_attempt(self, store: Any) -> str:
        """A launcher that restarts its workers keeps the store, with the keys of the attempt before. So each
        says hello with a fresh name, to which the leader answers with its own."""
        name = uuid.uuid4().hex
        if self.place.rank > 0:
            store.set(f"hello/{self.place.rank}", name)
            self._wait(lambda: [] if store.check([f"welcome/{name}"]) else [0])
            attempt = store.get(f"welcome/{name}").decode()
            store.set(f"thanks/{attempt}/{self.place.rank}", "")
            return str(attempt)

        def absent() -> list[int]:
            ranks = [rank for rank in range(1, self.place.size) if not store.check([f"thanks/{name}/{rank}"])]
            for key in (f"hello/{rank}" for rank in ranks):
                if store.check([key]):
                    store.set(f"welcome/{store.get(key).decode()}", name)
            return ranks

        self._wait(absent)
        return name

    def _wait(self, absent: Callable[[], list[int]]) -> None:
        deadline = time.monotonic() + self._patience
        try:
            while ranks := within(self._patience, absent):
                if time.monotonic() > deadline:
                    raise WorkerError(
                        f"These workers did not come within {self._patience:g} s: "
                        f"{', '.join(map(str, ranks))}."
                    )
                time.sleep(0.02)
        except (OSError, RuntimeError) as error:
            raise WorkerError(
                f"The rendezvous at {self.place.address}, on worker 0's machine, no longer answers."
            ) from error

    def gather(self, name: str, value: object) -> list[Any]:
        """Every worker's value, by rank."""
        keys = [f"{name}/{rank}" for rank in range(self.place.size)]
        self.store.set(keys[self.place.rank], json.dumps(value))

        def absent() -> list[int]:
            return [rank for rank, key in enumerate(keys) if not self.store.check([key])]

        self._wait(absent)
        return [json.loads(self.store.get(key)) for key in keys]
