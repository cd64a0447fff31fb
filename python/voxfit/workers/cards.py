"""A worker's GPU."""

import ctypes
import os
from typing import Any

import torch


def choose(local_rank: int) -> None:
    """Makes its own the first. The others stay visible, for NCCL's direct copies, but nothing here
    allocates on them. Once a program has started the driver, it is too late for that."""
    if _driver_has_started():
        make_current(local_rank)
        return
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = listed.split(",") if listed else [str(number) for number in range(torch.cuda.device_count())]
    if visible:
        first = local_rank % len(visible)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible[first:] + visible[:first])


def make_current(local_rank: int) -> None:
    torch.cuda.set_device(local_rank % max(torch.cuda.device_count(), 1))


def facts(with_copies: bool) -> dict[str, Any]:
    """As findings_from() takes them."""
    major, minor = map(int, (torch.version.cuda or "0.0").split(".")[:2])
    found: dict[str, Any] = {"runtime": 1000 * major + 10 * minor, "driver": _driver_version()}
    try:
        found["uuid"] = str(torch.cuda.get_device_properties(torch.cuda.current_device()).uuid)
        found["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
        pattern = torch.arange(1 << 20, device="cuda")
        # The receiver checks it: a copy back over the same broken path can look right.
        peers = [
            peer
            for peer in range(1, torch.cuda.device_count())
            if with_copies and torch.cuda.can_device_access_peer(0, peer)
        ]
        found["broken_copies"] = [
            os.environ["CUDA_VISIBLE_DEVICES"].split(",")[peer]
            for peer in peers
            if not pattern.to(peer).equal(torch.arange(1 << 20, device=peer))
        ]
    except (AssertionError, RuntimeError) as error:
        found["error"] = str(error).partition("\n")[0]
    return found


def is_wanted(device: str) -> bool:
    return device == "cuda" or (device != "cpu" and torch.cuda.device_count() > 0)


def _driver_has_started() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)
    except OSError:
        return False


def _driver_version() -> int:
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value
