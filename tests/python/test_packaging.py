import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import column

import voxfit

ROOT = Path(__file__).parents[2]


def test_the_package_requires_the_pytorch_that_it_was_built_with():
    assert f"torch=={importlib.metadata.version('torch').partition('+')[0]}" in importlib.metadata.requires(
        "voxfit"
    )


def test_another_pytorch_is_named_at_import(tmp_path):
    copy = shutil.copytree(
        Path(voxfit.__file__).parent, tmp_path / "voxfit", ignore=shutil.ignore_patterns("*.so")
    )
    (copy / "torch_version.txt").write_text("2.0.1")
    done = subprocess.run(
        [sys.executable, "-c", "import voxfit"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert "ImportError: voxfit was built with PyTorch 2.0.1" in done.stderr
    assert "pip install --no-build-isolation" in done.stderr


def test_a_program_finds_the_installed_library_and_trains_without_python(corpus, tmp_path):
    prefixes = os.pathsep.join([str(tmp_path / "prefix"), os.environ.get("CMAKE_PREFIX_PATH", "")])
    for words in [
        ["--install", ROOT / "build", "--component", "library", "--prefix", tmp_path / "prefix"],
        ["-S", ROOT / "examples/cpp", "-B", tmp_path / "build"],
        ["--build", tmp_path / "build"],
    ]:
        subprocess.run(["cmake", *words], env=os.environ | {"CMAKE_PREFIX_PATH": prefixes}, check=True)
    program = tmp_path / "build/train"
    assert "libpython" not in subprocess.check_output(["ldd", program], text=True)
    shown = subprocess.check_output([program, corpus["data.train"], tmp_path / "run", "100"], text=True)
    losses = column(tmp_path / "run", "loss")
    assert shown.count("step") == len(losses) == 100
    assert losses[-1] < losses[0] / 2
