"""Between PyTorch's pickled files and safetensors.

Each conversion runs in a process of its own, which gives back the memory of `import torch`. Files are
read with `weights_only`, so they never run code.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import subprocess
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from voxfit import libtorch

_LARGEST_HEADER = 16 << 20


def weights_of(files: Mapping[str, Path]) -> Path:
    """One safetensors file of these state dicts, each under its prefix. Raises ValueError."""
    if list(files) == [""] and files[""].suffix == ".safetensors":
        return files[""].absolute()
    return _cached("weights", list(files.values()), list(files))


def moments_of(optimizer: Path, groupings: Sequence[Sequence[Sequence[str]]]) -> tuple[Path, dict[str, Any]]:
    """Adam's moments, and the options of its first group. One of `groupings` has each group's parameters'
    names."""
    file = _cached("moments", [optimizer], groupings)
    return file, json.loads(_header(file)["__metadata__"]["options"])


def save_as_state_dicts(weights: Path, files: Mapping[str, Path]) -> None:
    """Each tensor goes, without it, to the file of the first prefix that it has."""
    _in_own_process("state_dicts", [weights], {prefix: str(file) for prefix, file in files.items()}, weights)


def shapes_in(weights: Path) -> dict[str, list[int]]:
    return {name: entry["shape"] for name, entry in _header(weights).items() if name != "__metadata__"}


def _header(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        try:
            return dict(json.loads(stream.read(min(length, _LARGEST_HEADER))))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{file}: is not a safetensors file. Restore it from a copy.") from error


def _cached(job: str, sources: Sequence[Path], details: object) -> Path:
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_ctime_ns) for file in sources]
    name = hashlib.sha256(json.dumps([job, stamps, details]).encode()).hexdigest()[:16]
    converted = Path(libtorch.native().cache_folder()) / f"{name}.safetensors"
    with converted.with_suffix(".lock").open("w") as lock:
        # So that only one of a machine's workers takes the memory.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        unfinished = converted.with_suffix(f".{os.getpid()}")
        try:
            if not converted.exists():
                _in_own_process(job, sources, details, unfinished)
                unfinished.replace(converted)
        finally:
            unfinished.unlink(missing_ok=True)
    return converted


def _in_own_process(job: str, sources: Sequence[Path], details: object, target: Path) -> None:
    request = json.dumps([job, [str(file) for file in sources], details, str(target)])
    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=request,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode != 0:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise ValueError(last_line or f"{sources[0]}: its conversion was killed, perhaps for want of memory.")


def _load(file: str) -> Any:
    import torch

    try:
        return torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except Exception as error:  # a damaged file can raise anything
        if not zipfile.is_zipfile(file):
            sys.exit(
                f"{file}: is damaged, or in the format of PyTorch before 1.6, which this one does not read "
                "safely."
            )
        sys.exit(
            f"{file}: is damaged, or holds objects other than tensors, which voxfit does not run "
            f"({type(error).__name__}). Save its state_dict alone, or download it again."
        )


def _state_dict(file: str) -> dict[str, Any]:
    import torch

    state = _load(file)
    for wrapper in ("state_dict", "model_state_dict", "model"):
        state = state.get(wrapper, state) if isinstance(state, dict) else {}
    tensors = {name: value for name, value in dict(state).items() if isinstance(value, torch.Tensor)}
    if not tensors:
        sys.exit(f"{file}: holds no state_dict of tensors.")
    return tensors


def _moments(file: str, groupings: list[list[list[str]]]) -> tuple[dict[str, Any], dict[str, Any]]:
    optimizer = _load(file)
    try:
        groups = [group["params"] for group in optimizer["param_groups"]]
        names = next(own for own in groupings if list(map(len, own)) == list(map(len, groups)))
        tensors = {
            f"{name}.{kind}": optimizer["state"][number][kind]
            for numbers, own in zip(groups, names, strict=True)
            for number, name in zip(numbers, own, strict=True)
            for kind in ("exp_avg", "exp_avg_sq")
        }
    except (KeyError, StopIteration, TypeError):
        sys.exit(
            f"{file}: does not hold AdamW's moments for all of this model. Remove it to start from the "
            "weights alone."
        )
    return tensors, optimizer["param_groups"][0] | {"params": None}


def _save(tensors: dict[str, Any], file: str, metadata: dict[str, str]) -> None:
    import safetensors.torch

    # The format has no shared memory, which tied weights are.
    places: set[int] = set()
    for name, tensor in tensors.items():
        place = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.contiguous().clone() if place in places else tensor.contiguous()
        places.add(place)
    safetensors.torch.save_file(tensors, file, metadata)


def _split(weights: str, files: dict[str, str]) -> None:
    import safetensors.torch
    import torch

    tensors = safetensors.torch.load_file(weights)
    for name in [name for name in tensors if name.endswith(".running_mean")]:
        tensors[name.replace("running_mean", "num_batches_tracked")] = torch.tensor(0)
    for prefix, file in files.items():
        own = [name for name in tensors if name.startswith(prefix)]
        torch.save({name.removeprefix(prefix): tensors.pop(name) for name in own}, file)


def _convert(job: str, sources: list[str], details: Any, target: str) -> None:
    if job == "weights":
        pairs = zip(details, sources, strict=True)
        _save(
            {prefix + name: value for prefix, file in pairs for name, value in _state_dict(file).items()},
            target,
            {},
        )
    elif job == "moments":
        tensors, options = _moments(sources[0], details)
        _save(tensors, target, {"options": json.dumps(options, default=float)})
    else:
        _split(sources[0], details)


if __name__ == "__main__":
    _convert(*json.load(sys.stdin))
