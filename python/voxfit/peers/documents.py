"""Reading the small text files of a model. Each function raises ValueError."""

import difflib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

Settings = dict[str, Any]

_LARGEST_TEXT = 256 << 20
_LARGEST_YAML = 1 << 20
_MOST_KEYS = 10_000


def read_text(file: Path, limit: int = _LARGEST_TEXT) -> str:
    try:
        if not file.is_file() or file.stat().st_size > limit:
            raise ValueError(f"{file}: is missing, or over the limit of {limit >> 20} MiB.")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{file}: is not UTF-8 text. Save it as UTF-8.") from error


def read_json(file: Path) -> Settings:
    try:
        content = json.loads(read_text(file))
    except (RecursionError, json.JSONDecodeError) as error:
        raise ValueError(f"{file}: is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{file}: must hold one JSON object.")
    return content


def write_json(file: Path, content: Settings) -> None:
    file.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_yaml(file: Path) -> Settings:
    """With dotted keys."""
    try:
        waiting = [("", yaml.safe_load(read_text(file, _LARGEST_YAML)))]
    except (RecursionError, yaml.YAMLError) as error:
        raise ValueError(f"{file}: cannot be read as YAML: {error}") from error
    flat = {}
    for count, (key, value) in enumerate(waiting):
        if count > _MOST_KEYS:
            raise ValueError(f"{file}: is past the limit of {_MOST_KEYS} keys.")
        if isinstance(value, dict):
            waiting += [(f"{key}.{name}".removeprefix("."), inner) for name, inner in value.items()]
        else:
            flat[key] = (
                [item for item in value if not isinstance(item, list | dict)]
                if isinstance(value, list)
                else value
            )
    return flat


def write_yaml(file: Path, flat: Settings) -> None:
    nested: Settings = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        section = nested
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = value
    file.write_text(yaml.safe_dump(nested, sort_keys=False, allow_unicode=True), encoding="utf-8")


def refuse_other_weights(folder: Path, usual: str) -> None:
    """For a folder without the usual file. Only one without any weights stands for an untrained model."""
    for pattern in ("model*.pt*", "*.safetensors", "*model*.bin", "*.pb", "*.h5", "*.msgpack", "*.onnx"):
        for file in sorted(folder.glob(pattern)):
            raise ValueError(
                f"{folder}: has {file.name}, but no {usual}. Save or copy the weights under that name."
            )


def require_values(file: Path, found: Settings, allowed: dict[str, tuple[Any, ...]]) -> None:
    """Refuses the options that voxfit does not build. A key that is absent has the first value allowed."""
    for key, values in allowed.items():
        if found.get(key, values[0]) not in values:
            raise ValueError(
                f"{file}: {key} is {found[key]!r}, but voxfit has only {' or '.join(map(repr, values))}."
            )


def require_settings(settings: Settings, allowed: Settings, peer: str) -> None:
    for key, value in allowed.items():
        if settings[key] != value:
            raise ValueError(
                f"The run has {key}={settings[key]}, but {peer} has only {value}, so it could not use the "
                "model."
            )


def number(values: Settings, key: str, default: float) -> float:
    try:
        return float(default if values.get(key) is None else values[key])
    except (TypeError, ValueError) as error:
        raise ValueError(f"{key} is {values[key]!r}, but must be a number.") from error


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    return "".join(
        f' Did you mean "{near}"?' for near in difflib.get_close_matches(word, list(known), 1, cutoff)
    )
