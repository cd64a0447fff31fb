"""Finds the recipe that a command names."""

import difflib
import json
from pathlib import Path
from typing import Any

import yaml

BUILT_IN = Path(__file__).with_name("recipes")
_LARGEST_FILE = 1 << 20
_MOST_KEYS = 1000


def names() -> list[str]:
    return sorted(file.stem for file in BUILT_IN.glob("*.yaml"))


def resolve(recipe: str) -> tuple[str, Path | None]:
    """The recipe's settings as JSON, or else the run's folder that it is. Raises ValueError."""
    if recipe not in names() and Path(recipe).is_dir():
        return "{}", Path(recipe)
    return json.dumps(_read(recipe, Path(), ()), ensure_ascii=False), None


def _read(recipe: str, folder: Path, including: tuple[Path, ...]) -> dict[str, Any]:
    file = BUILT_IN / f"{recipe}.yaml" if recipe in names() else folder / recipe
    if not file.is_file():
        nearest = "".join(
            f' Did you mean "{name}"?' for name in difflib.get_close_matches(recipe, names(), 1)
        )
        raise ValueError(
            f'"{recipe}" is not a run\'s folder, a YAML file or a built-in recipe '
            f"({', '.join(names())}).{nearest}"
        )
    if file.resolve() in including:
        raise ValueError(f"{file}: is its own base. Remove one `base` line.")
    settings = _parse(file)
    if "base" not in settings:
        return settings
    base = _read(str(settings.pop("base")), file.parent, (*including, file.resolve()))
    if settings.keys() & {"steps", "epochs"}:
        base = {key: value for key, value in base.items() if key not in ("steps", "epochs")}
    return base | settings


def _parse(file: Path) -> dict[str, Any]:
    """With dotted keys. Values stay as typed, so that `010` or `on` mean what the key needs."""
    settings: dict[str, Any] = {}
    visited = 0

    def add(key: str, node: yaml.Node) -> None:
        nonlocal visited
        visited += 1
        place = f"{file}:{node.start_mark.line + 1}"
        if visited > _MOST_KEYS:
            raise ValueError(f"{place}: is past the limit of {_MOST_KEYS} keys.")
        if isinstance(node, yaml.MappingNode):
            for name, value in node.value:
                add(f"{key}.{name.value}".removeprefix("."), value)
        elif not key:
            raise ValueError(f"{place}: must hold `key: value` lines.")
        elif key in settings:
            raise ValueError(f"{place}: sets {key} a second time. Keep one.")
        elif isinstance(node, yaml.SequenceNode):
            settings[key] = [item.value if isinstance(item, yaml.ScalarNode) else None for item in node.value]
        else:
            settings[key] = None if node.tag.endswith(":null") else node.value

    try:
        if file.stat().st_size > _LARGEST_FILE:
            raise ValueError(f"{file}: is over 1 MiB, the limit for a recipe.")
        if root := yaml.compose(file.read_bytes(), yaml.SafeLoader):
            add("", root)
    except (OSError, RecursionError, yaml.YAMLError) as error:
        raise ValueError(f"{file}: cannot be read as YAML: {error}") from error
    return settings
