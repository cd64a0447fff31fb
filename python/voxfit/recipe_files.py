"""voxfit's own recipes, in YAML."""

from pathlib import Path
from typing import Any

import yaml

BUILT_IN = Path(__file__).with_name("recipes")
_LARGEST_FILE = 1 << 20
_MOST_KEYS = 1000


def names() -> list[str]:
    return sorted(file.stem for file in BUILT_IN.glob("*.yaml"))


def parse(file: Path) -> dict[str, Any]:
    """With dotted keys. Values stay as typed, so that `010` or `on` mean what the key needs. Raises
    ValueError."""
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
