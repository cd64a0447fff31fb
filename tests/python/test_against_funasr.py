"""With the same weights, and each utterance alone on FunASR's side."""

import functools
import itertools
import json

import numpy as np
import pytest
import soundfile
import torch
import voxfit_probe
from funasr_support import (
    CHARACTERS,
    HAS_TORCHSCRIPT,
    NO_BIAS,
    TOKENS,
    VARIANTS,
    configuration,
    load,
    speech_clips,
    write_jsonl,
    write_model,
)
from peer_support import assert_gradients_agree, first_step, gradients_of, relative_error, settings_of
from support import FULL, voxfit


def features_of(peer, clip):
    samples = torch.from_numpy(soundfile.read(clip, dtype="float32")[0])
    return peer.kwargs["frontend"](samples[None], [len(samples)])[0][0]


def fires_every_token(model, features, count):
    """Whether FunASR's last token fires is an accident of rounding; voxfit's always does."""
    encoded, _ = model.encode(features.repeat(2, 1, 1), torch.tensor([len(features)] * 2))
    fired = model.predictor(encoded, torch.ones(2, count), torch.ones(2, 1, len(features), dtype=torch.bool))[
        0
    ]
    return bool(fired[:, -1].any(dim=1).all())


def loss_alone(model, features, example):
    """Twice over, as the contextual model cannot take a batch of one."""
    tokens = torch.tensor(example["target"])
    extra = {}
    if "hotwords" in example:
        words = [torch.tensor(word) for word in example["hotwords"]]
        extra = {
            "hotword_pad": torch.nn.utils.rnn.pad_sequence(words, batch_first=True),
            "hotword_lengths": torch.tensor([len(word) for word in words]),
            "seaco_label_pad": torch.where(torch.tensor(example["in_hotword"]), tokens, NO_BIAS).repeat(2, 1),
        }
    lengths = torch.tensor([[len(features)] * 2, [len(tokens)] * 2])
    return model(features.repeat(2, 1, 1), lengths[0], tokens.repeat(2, 1), lengths[1], **extra)[0].sum()


@torch.no_grad()
def step_off_the_kinks(model, examples):
    """A few of a model's many ReLU inputs lie within rounding of zero, where the gradient jumps. This moves
    those units' biases by a hair."""
    margin = 2e-5

    def nudge(layer, _, sums):
        while (close := (sums.abs() < margin).flatten(0, -2).any(0)).any():
            layer.bias += 2 * margin * close
            sums += 2 * margin * close

    pairs = [(torch.from_numpy(example["inputs"]), example) for example in examples]
    hooks = [own.register_forward_hook(nudge) for name, own in model.named_modules() if name.endswith(".w_1")]
    for features, example in 3 * pairs:
        loss_alone(model, features, example)
    for hook in hooks:
        hook.remove()
    while not all(fires_every_token(model, features, len(own["target"]) + 1) for features, own in pairs):
        model.predictor.cif_output.bias += 1e-7


CASES = [(variant, {}) for variant in VARIANTS] + [
    ("Paraformer", {"ctc_weight": 0.3, "length_normalized_loss": False})
]


@pytest.mark.parametrize(("variant", "changes"), CASES)
def test_features_encoder_loss_and_gradients_agree(variant, changes, tmp_path):
    config = configuration(variant, large=FULL)
    config["model_conf"] |= {"sampling_ratio": 0.0} | changes
    write_model(tmp_path / "model", config)
    peer = load(tmp_path / "model")
    model, tokenizer = peer.model, peer.kwargs["tokenizer"]
    rows = write_jsonl(tmp_path / "all.jsonl", speech_clips(16))
    # Of one length, so that SeACo's two denominators weigh the utterances alike.
    rows = [
        row | {"target": CHARACTERS[index : index + 5] + " Hello b"} if variant == "SeacoParaformer" else row
        for index, row in enumerate(rows)
    ]
    with torch.no_grad():
        sound = (
            row
            for row in rows
            if fires_every_token(
                model, features_of(peer, row["source"]), len(tokenizer.encode(row["target"])) + 1
            )
        )
        rows = list(itertools.islice(sound, 3))
    assert len(rows) == 3
    (tmp_path / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    settings = {"data.train": tmp_path / "train.jsonl", "batch": 3, "dropout": 0}
    step = first_step(tmp_path / "model", settings)
    step_off_the_kinks(model, step["examples"])
    torch.save(model.state_dict(), tmp_path / "model" / "model.pt")
    step = first_step(tmp_path / "model", settings)

    weights = [
        len(example["target"]) + 1 if config["model_conf"]["length_normalized_loss"] else 1
        for example in step["examples"]
    ]
    loss = 0
    for example, weight in zip(step["examples"], weights, strict=True):
        row = rows[example["id"]]
        features = features_of(peer, row["source"])
        assert example["target"] == tokenizer.encode(row["target"])
        assert relative_error(example["inputs"], features) < 1e-3
        encoded = voxfit_probe.paraformer_encoding(
            json.dumps(settings_of(tmp_path / "model")), example["inputs"]
        )
        assert (
            relative_error(
                encoded, model.encode(features[None], torch.tensor([len(features)]))[0][0].detach()
            )
            < 1e-3
        )
        # The same features, to the last bit, so that each ReLU is on the same side of zero.
        own = loss_alone(model, torch.from_numpy(example["inputs"]), example) * weight / sum(weights)
        own.backward()
        loss += own.item()
    assert step["loss"] == pytest.approx(loss, rel=1e-3)
    print(variant, assert_gradients_agree(step["gradients"], gradients_of(model), 1e-3))


def test_glancing_at_every_wrong_token_agrees(tmp_path):
    """At a ratio of 1, when every guess is wrong, all places are drawn, so the two random choices are the
    same."""
    config = configuration("Paraformer")
    config["model_conf"]["sampling_ratio"] = 1.0
    model = write_model(tmp_path / "model", config).eval()
    model.decoder.output_layer.bias.data[0] = 20
    torch.save(model.state_dict(), tmp_path / "model" / "model.pt")
    write_jsonl(tmp_path / "train.jsonl", speech_clips(1))
    step = first_step(tmp_path / "model", {"data.train": tmp_path / "train.jsonl", "dropout": 0})
    loss = loss_alone(model, torch.from_numpy(step["examples"][0]["inputs"]), step["examples"][0])
    loss.backward()
    assert step["loss"] == pytest.approx(loss.item(), rel=1e-3)
    assert np.abs(step["gradients"]["decoder.embed.0.weight"]).sum() > 0
    assert_gradients_agree(step["gradients"], gradients_of(model), 1e-3)


def train_and_export(folder):
    write_jsonl(folder / "train.jsonl", speech_clips(4))
    voxfit(
        "train", folder / "model", {"data.train": folder / "train.jsonl", "out": folder / "run", "steps": 2}
    )
    voxfit("export", folder / "run", {"out": folder / "export"})


@pytest.fixture(scope="module", params=VARIANTS)
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    model = write_model(folder / "model", configuration(request.param))
    # So that a seeded model says many things. FunASR's times slip after <unk>, and where Chinese follows an
    # unfinished word. It also moves the pieces before a digit to the next word.
    unsaid = {"BiCifParaformer": [*CHARACTERS, "7"], "SeacoParaformer": ["he@@", "wor@@"]}.get(
        request.param, ["7"]
    )
    for name, value in model.state_dict().items():
        if name.endswith("output_layer.weight"):
            value *= 8
        if name.endswith("output_layer.bias"):
            value[[TOKENS.index(token) for token in ["<unk>", *unsaid]]] = -100
            value[NO_BIAS] = 12 if name.startswith("hotword") else -100
    torch.save(model.state_dict(), folder / "model" / "model.pt")
    train_and_export(folder)
    return request.param, folder


@pytest.mark.parametrize("hotwords", [0, 3, 80])
def test_funasr_transcribes_an_export_to_the_same_text_and_times(exported, hotwords):
    variant, folder = exported
    if hotwords and variant in ("Paraformer", "BiCifParaformer"):
        assert (
            "hotwords"
            in voxfit(
                "transcribe", folder / "run", {"decode.hotwords": "天地"}, *speech_clips(1), status=2
            ).errors
        )
        return
    words = " ".join(["hello", *map("".join, itertools.permutations(CHARACTERS, 2))][:hotwords])
    peer = load(folder / "export")
    clips = speech_clips(4)
    ours = voxfit(
        "transcribe", folder / "run", {"decode.hotwords": words, "precision": "fp32"}, *clips
    ).result["transcripts"]
    assert len({own["text"] for own in ours}) == len(clips)
    for clip, own in zip(clips, ours, strict=True):
        theirs = peer.generate(soundfile.read(clip, dtype="float32")[0], hotword=words or None)[0]
        assert own["text"] == theirs["text"]
        assert ("words" in own) == ("timestamp" in theirs)
        if "words" in own:
            times = [[word["start_ms"], word["end_ms"]] for word in own["words"]]
            np.testing.assert_allclose(times, np.maximum(theirs["timestamp"], 0), atol=1)


@pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="FunASR's ONNX export needs a PyTorch that has TorchScript")
@pytest.mark.parametrize("variant", VARIANTS)
def test_funasr_exports_it_to_onnx(variant, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.onnx, "export", functools.partial(torch.onnx.export, dynamo=False))
    # Its export supposes a width of 512, and over 100 tokens.
    write_model(
        tmp_path / "model", configuration(variant, wide=True), TOKENS + [f"t{own}" for own in range(99)]
    )
    train_and_export(tmp_path)
    load(tmp_path / "export").export(type="onnx", quantize=False, output_dir=str(tmp_path))
    pytest.importorskip("onnx").checker.check_model(tmp_path / "model.onnx")
