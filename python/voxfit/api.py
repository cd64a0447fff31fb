"""Planning, training and evaluating, with the command line's keys.

`recipe` is what the command takes, or a Task. Keys are dotted in `settings`, or nested, as in
`optimizer={"lr": 1e-4}`.
"""

from collections.abc import Callable, Mapping
from typing import Any, cast

from voxfit import engine
from voxfit.calls import PathLike, dotted, result_of, send
from voxfit.reply import Reply, refusal, users_code
from voxfit.results import STOP, Plan, Scores, Step, Trained
from voxfit.task import Data, Task
from voxfit.trained_model import load

_NOT_FOR_A_TASK = {
    "freeze": "Call requires_grad_(False) on those parts.",
    "checkpoint": "Give it to voxfit.load(run, model), which fills the model.",
    "weights": "Fill the model first, as voxfit.load(run, model) does.",
    "data.lengths": "Give voxfit.Data the sizes.",
}


def plan(recipe: PathLike | Task, settings: Mapping[str, object] | None = None, /, **keys: object) -> Plan:
    """How memory will be spent. `text` is what the command prints."""
    reply = _send("plan", recipe, dotted(settings, keys))
    return cast(Plan, (reply.result if "fits" in reply.result else result_of(reply)) | {"text": reply.text})


def train(
    recipe: PathLike | Task,
    settings: Mapping[str, object] | None = None,
    /,
    *,
    on_step: Callable[[Step], object] | None = None,
    **keys: object,
) -> Trained:
    """Trains, or resumes the run in `out`. `on_step` may return voxfit.STOP, which saves and returns. Ctrl-C
    saves, and raises KeyboardInterrupt."""

    def goes_on(step: dict[str, Any]) -> bool:
        with users_code():
            return on_step is None or on_step(cast(Step, step)) is not STOP

    result: Trained = result_of(_send("train", recipe, dotted(settings, keys), goes_on if on_step else None))
    if isinstance(recipe, Task) and "plan" not in result:  # the run had ended before
        load(result["out"], recipe.model)
    return result


def evaluate(
    recipe: PathLike | Task, settings: Mapping[str, object] | None = None, /, **keys: object
) -> Scores:
    """On data.valid. A Task's model is taken as it is now."""
    return cast(Scores, result_of(_send("eval", recipe, dotted(settings, keys))))


def _send(
    command: str,
    recipe: PathLike | Task,
    settings: dict[str, Any],
    on_step: Callable[[dict[str, Any]], bool] | None = None,
) -> Reply:
    data = {key: value for key, value in settings.items() if isinstance(value, Data)}
    if not isinstance(recipe, Task):
        if data:
            return refusal(f"{min(data)} is a voxfit.Data, which only a Task takes. Give a list's path.")
        return send(command, recipe, settings, hooks=engine.Hooks(on_step))

    from voxfit.lent_model import LentModel

    needed = "data.valid" if command == "eval" else "data.train"
    for key in ("data.train", "data.valid"):
        if key not in data and (key == needed or settings.get(key) is not None):
            return refusal(f"A Task needs {key} as voxfit.Data(examples, sizes).")
    for key in settings.keys() & _NOT_FOR_A_TASK.keys():
        return refusal(f"A Task does not take {key}. {_NOT_FOR_A_TASK[key]}")
    others = {key: value for key, value in settings.items() if key not in ("data.train", "data.valid")}
    try:
        model = LentModel(recipe, data, trains=command != "eval")
    except ValueError as error:
        return refusal(str(error))
    try:
        return send(command, "", others, hooks=engine.Hooks(on_step, model))
    finally:
        model.release()
