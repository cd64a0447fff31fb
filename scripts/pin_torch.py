"""The package's dependencies, for its build. LibTorch's binary interface changes with each release, so a
wheel needs the one that it was built with."""

import importlib.metadata
from collections.abc import Mapping


def dynamic_metadata(settings: Mapping[str, list[str]], _project: object) -> dict[str, list[str]]:
    release = importlib.metadata.version("torch").partition("+")[0]
    return {"dependencies": [f"torch=={release}", *settings["others"]]}


def dynamic_wheel(_settings: object) -> dict[str, bool]:
    return {"dependencies": True}
