from collections.abc import Sequence
from pathlib import Path

def run(
    command: str, recipe: str, run: Path | None, overrides: str, files: Sequence[Path], host: object, /
) -> tuple[int, str, str]: ...
