import os

import pytest
from support import SMALL, voxfit, whistled_corpus

# Tests run side by side, so the peers' threads must not spin either.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["VOXFIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    return {
        "data.train": whistled_corpus(folder, "train", 96, seed=1),
        "data.valid": whistled_corpus(folder, "valid", 16, seed=2),
    }


@pytest.fixture
def quick(corpus, tmp_path):
    """Settings for a few steps of a small model."""
    return {**SMALL, "data.train": corpus["data.train"], "out": tmp_path / "run", "batch": 8, "steps": 6}


@pytest.fixture(scope="session")
def trained(corpus, tmp_path_factory):
    """A run that has learned the whistled words."""
    run = tmp_path_factory.mktemp("trained")
    voxfit("train", "conformer-transducer-tiny", {**SMALL, **corpus, "out": run, "batch": 8, "steps": 80})
    return run
