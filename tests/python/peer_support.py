"""What the comparisons with FunASR, Transformers and 3D-Speaker share."""

import json

import numpy as np
import voxfit_probe
from support import DEVICE
from voxfit.sources import Sources


def settings_of(recipe):
    return Sources(True, {}, lambda _: 1, print, len).resolve(str(recipe), {})[0]


def first_step(recipe, overrides):
    """With memory=1 it runs under the smallest budget that works."""
    settings = settings_of(recipe) | {"device": DEVICE, "precision": "fp32"} | overrides
    return voxfit_probe.first_step(json.dumps(settings, default=str))


def relative_error(found, expected):
    expected = np.asarray(expected, dtype=np.float64)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def assert_gradients_agree(found, expected, tolerance):
    """Each tensor on its own. One that is zero in theory, as a bias under a softmax is, holds only
    rounding."""
    assert found.keys() == expected.keys()
    rounding = 1e-7 * np.sqrt(sum(np.sum(np.square(own, dtype=np.float64)) for own in expected.values()))
    errors = {
        name: np.linalg.norm(found[name] - own) / (np.linalg.norm(own) + rounding / tolerance)
        for name, own in expected.items()
    }
    worst = max(errors, key=errors.get)
    assert errors[worst] < tolerance, worst
    return errors[worst]


def gradients_of(model):
    return {
        name: np.zeros(own.shape, np.float32) if own.grad is None else own.grad.numpy()
        for name, own in model.named_parameters()
    }
