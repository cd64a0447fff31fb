import subprocess
import sys

import pytest
import torch
from support import DEVICE
from torch.nn import functional

from voxfit import ops


def learning(*shape, scale=1.0):
    return (scale * torch.randn(shape, device=DEVICE)).requires_grad_()


def integers(values):
    return torch.tensor(values, device=DEVICE)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def joint_inputs():
    floats = learning(3, 9, 16), learning(3, 5, 16), learning(11, 16, scale=0.3), learning(11)
    return *floats, torch.randint(1, 11, (3, 4), device=DEVICE), integers([9, 4, 6]), integers([2, 4, 1])


def assert_agree(ours, theirs, inputs, tolerance=1e-4):
    """Under uneven weights, and twice over the same graph."""
    weights = torch.rand_like(theirs) + 0.5
    inputs = [own for own in inputs if own is not None and own.requires_grad]
    expected = [theirs, *torch.autograd.grad(theirs, inputs, weights)]
    for _ in range(2):
        found = [ours, *torch.autograd.grad(ours, inputs, weights, retain_graph=True)]
        for own, other in zip(found, expected, strict=True):
            assert (own - other).norm() <= tolerance * other.norm()


@pytest.mark.parametrize(("activation", "reduction"), [("tanh", "none"), ("relu", "mean"), ("tanh", "sum")])
def test_the_transducer_loss_is_torchaudios(activation, reduction):
    torchaudio = pytest.importorskip("torchaudio")
    frames, states, weight, bias, *counts = inputs = joint_inputs()
    logits = functional.linear(getattr(torch, activation)(frames[:, :, None] + states[:, None]), weight, bias)
    theirs = torchaudio.functional.rnnt_loss(logits, *(own.int() for own in counts), 0, reduction=reduction)
    assert_agree(ops.transducer_loss(*inputs, activation, reduction), theirs, inputs[:4])


@pytest.mark.parametrize("smoothing", [0, 0.1, 1])
@pytest.mark.parametrize("case", ["all", "no bias", "frozen", "autocast"])
def test_linear_cross_entropy_is_pytorchs(smoothing, case):
    x, weight = learning(24, 7, 3).permute(2, 1, 0), learning(50, 24, scale=0.3)
    bias = None if case == "no bias" else learning(50)
    weight.requires_grad_(case != "frozen")
    labels = torch.randint(50, (3, 7), device=DEVICE)
    labels[1, 3:] = -100
    logits = functional.linear(x, weight, bias).flatten(0, 1)
    theirs = functional.cross_entropy(logits, labels.flatten(), label_smoothing=smoothing)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=case == "autocast"):
        ours = ops.linear_cross_entropy(x, weight, bias, labels, label_smoothing=smoothing)
    assert_agree(ours, theirs, [x, weight, bias], 2e-2 if case == "autocast" else 1e-4)


def test_margin_cross_entropy_widens_the_angle():
    embeddings, weight, labels = learning(6, 12), learning(30, 12), torch.randint(30, (6, 1), device=DEVICE)
    cosines = functional.normalize(embeddings) @ functional.normalize(weight).T
    widened = cosines.scatter(1, labels, (cosines.gather(1, labels).acos() + 0.3).cos())
    theirs = functional.cross_entropy(20 * widened, labels[:, 0], reduction="none")
    ours = ops.margin_cross_entropy(embeddings, weight, labels[:, 0], 20, 0.3, "none")
    assert_agree(ours, theirs, [embeddings, weight])


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
def test_the_operators_pass_opcheck(kind):
    operators = torch.ops.voxfit
    inputs = [own.detach().to(kind).requires_grad_() if own.requires_grad else own for own in joint_inputs()]
    frames, _, weight, bias, *_ = inputs
    rows, labels = frames[0].detach().requires_grad_(), integers([1, 0, 3, 3, 9, 2, 10, 4, 5])
    joint, margin = (*inputs, "tanh", kind), (rows, weight, labels, 32.0, 0.2)
    with torch.no_grad():
        losses, cells = operators.transducer_loss(*joint)

    def detached(values):
        return tuple(own.detach() if isinstance(own, torch.Tensor) else own for own in values)

    for operator, given in [
        (operators.transducer_loss, joint),
        (operators.transducer_loss_backward, (*detached(joint), cells, losses)),
        (operators.linear_cross_entropy, (rows, weight, bias, labels, 3, 0.1, kind, [True] * 3)),
        (
            operators.linear_cross_entropy,
            (rows, weight.detach(), None, labels, 3, 0, kind, [True, False, False]),
        ),
        (operators.margin_cross_entropy, margin),
        (operators.margin_cross_entropy_backward, (*detached(margin), torch.rand(9, device=DEVICE))),
    ]:
        assert set(torch.library.opcheck(operator.default, given).values()) == {"SUCCESS"}


def test_nothing_to_learn_from_gives_no_gradient():
    x, weight = learning(4, 8), learning(5, 8)
    total = ops.linear_cross_entropy(x, weight, None, integers([-100] * 4), reduction="sum")
    assert [own.abs().sum() for own in (total, *torch.autograd.grad(total, [x, weight]))] == [0, 0, 0]

    frames, states, weight, bias, labels, lengths, counts = joint_inputs()
    losses = ops.transducer_loss(
        frames, states[:, :1], weight, bias, labels[:, :0], lengths, 0 * counts, reduction="none"
    )
    blanks = functional.linear((frames[0] + states[0, 0]).tanh(), weight, bias).log_softmax(1)[:, 0]
    torch.testing.assert_close(losses[0], -blanks.sum())


@pytest.mark.parametrize(
    ("place", "change", "message"),
    [
        (4, lambda own: 0 * own, "0 is the blank"),
        (4, lambda own: own + 11, "from 1 to 10"),
        (4, lambda own: own.float(), "must be integers"),
        (5, lambda own: own + 1, "frame_lengths holds 10"),
        (6, lambda own: own + 1, "label_lengths holds 5"),
        (1, lambda own: own[:, :4], "labels has the shape"),
        (2, lambda own: own.T, "weight has the shape"),
        (0, lambda own: own.double(), "not Double"),
    ],
)
def test_bad_inputs_are_named(place, change, message):
    inputs = list(joint_inputs())
    inputs[place] = change(inputs[place])
    with pytest.raises(ValueError, match=message):
        ops.transducer_loss(*inputs)


UNTOUCHED = """
import os, signal, torch
def state():
    flushes = float(torch.tensor(1e-40) * 2) == 0
    handlers = [signal.getsignal(own) for own in (signal.SIGINT, signal.SIGTERM)]
    return dict(os.environ), torch.get_num_threads(), flushes, handlers, torch.get_rng_state().tolist()
before = state()
import voxfit
voxfit.ops.linear_cross_entropy(torch.ones(2, 3), torch.ones(4, 3), None, torch.tensor([0, 1]))
assert state() == before
# The arena's blocks are whole pages.
assert any(own.data_ptr() % 4096 for own in [torch.empty(5000) for _ in range(16)])
"""


def test_importing_and_calling_change_no_global_setting():
    done = subprocess.run([sys.executable, "-c", UNTOUCHED], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
