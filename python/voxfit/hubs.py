"""Downloads from the model hubs, through their own clients and caches."""

import re
import sys
from pathlib import Path

TOKENIZER_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "added_tokens.json",
]
_FUNASR_FILES = ["configuration.json", "config.yaml", "model.pt", "tokens.*", "am.mvn", "seg_dict"]
_MODEL_FILES = ["config.json", "model.safetensors", *TOKENIZER_FILES, *_FUNASR_FILES]
_MODELSCOPE_OWNERS = ("iic/", "damo/")


def is_id(name: str) -> bool:
    """Whether this is `owner/model`, and not rather a path with a slip in it."""
    path = Path(name)
    looks_like_a_file = path.suffix.lower() in (".yaml", ".yml", ".json", ".txt", ".model")
    return (
        bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not looks_like_a_file and not path.parent.exists()
    )


def model(name: str, revision: str | None = None) -> Path:
    """The folder of a model. Raises ValueError."""
    if name.startswith(_MODELSCOPE_OWNERS):
        return _from_modelscope(name, revision)
    folder = _from_hugging_face(name, _MODEL_FILES, revision)
    if not any((folder / weights).exists() for weights in ("model.safetensors", "model.pt")):
        _from_hugging_face(name, ["pytorch_model.bin"], revision)
    if not any(
        (folder / weights).exists() for weights in ("model.safetensors", "model.pt", "pytorch_model.bin")
    ):
        raise ValueError(
            f"{name} has no model.safetensors, pytorch_model.bin or model.pt. Weights in shards are not read."
        )
    return folder


def tokenizer(name: str) -> Path:
    return _from_hugging_face(name, TOKENIZER_FILES)


def configuration(name: str) -> Path:
    return _from_hugging_face(name, ["config.json"])


def _from_hugging_face(name: str, files: list[str], revision: str | None = None) -> Path:
    import huggingface_hub.utils

    if not sys.stderr.isatty():
        huggingface_hub.utils.disable_progress_bars()
    try:
        return Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=files))
    except Exception as error:  # from its client, its HTTP library or the disk
        raise _unavailable(name, "Hugging Face", error) from error


def _from_modelscope(name: str, revision: str | None) -> Path:
    try:
        from modelscope.hub.snapshot_download import snapshot_download
    except ImportError as error:
        raise ValueError(
            f"{name} is on ModelScope. Run `pip install modelscope`, or name its folder."
        ) from error
    try:
        return Path(snapshot_download(name, revision=revision))
    except Exception as error:
        raise _unavailable(name, "ModelScope", error) from error


def _unavailable(name: str, hub: str, error: Exception) -> ValueError:
    reason = str(error).strip().partition("\n")[0]
    return ValueError(f'"{name}" is not a file or folder here, and {hub} did not give it: {reason}')
