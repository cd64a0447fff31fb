"""Using what was trained."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from voxfit.calls import PathLike, dotted, result_of, send
from voxfit.results import BadInput

if TYPE_CHECKING:
    import numpy as np
    import torch

_Module = TypeVar("_Module", bound="torch.nn.Module")


@dataclass(frozen=True)
class Model:
    """Each call plans and reads the weights, and holds no memory afterwards. So give it many inputs at once.
    Keys are those of the command."""

    source: PathLike
    settings: Mapping[str, object]

    def transcribe(self, *files: PathLike, **keys: object) -> list[str]:
        return [own["text"] for own in self._run("transcribe", files, keys)["transcripts"]]

    def generate(self, *prompts: str, **keys: object) -> list[str]:
        return [own["text"] for own in self._run("generate", prompts, keys)["texts"]]

    def embed(self, *files: PathLike, **keys: object) -> "np.typing.NDArray[np.float32]":
        """A row for each file."""
        import numpy as np

        with tempfile.TemporaryDirectory(prefix="voxfit-") as folder:
            result = self._run("embed", files, keys | {"out": Path(folder, "embeddings.npy")})
            return cast("np.typing.NDArray[np.float32]", np.load(result["out"]))

    def export(self, out: PathLike) -> None:
        self._run("export", (), {"out": out})

    def _run(self, command: str, given: tuple[PathLike, ...], keys: Mapping[str, object]) -> Any:
        return result_of(send(command, self.source, dotted(self.settings, keys), given))


@overload
def load(source: PathLike, /, **keys: object) -> Model: ...
@overload
def load(source: PathLike, model: _Module, /, *, checkpoint: str = "last") -> _Module: ...


def load(source: PathLike, model: "torch.nn.Module | None" = None, /, **keys: object) -> object:
    """A run or a pretrained model, with keys for all later calls. Of a Task's run: fills the model, and
    returns it."""
    settings = dotted(keys)
    found = result_of(send("locate", source, settings))
    if (found["settings"].get("model.family") == "own") != (model is not None):
        raise BadInput(
            f"{source} is a Task's run, so load needs its model: voxfit.load(run, model)."
            if model is None
            else f"{source} is not a Task's run, so it fills no model. Call voxfit.load with it alone."
        )
    if model is None:
        return Model(source, settings)

    from voxfit.lent_model import fill

    try:
        fill(model, Path(found["weights"]), found["settings"]["model.frozen"])
    except ValueError as error:
        raise BadInput(str(error)) from None
    return model
