"""The library against other people's code."""

import json
import math

import numpy as np
import pytest
import torch
import voxfit_probe
from safetensors.torch import load_file
from support import (
    DEVICE,
    SMALL,
    WORDS,
    column,
    noise_corpus,
    voxfit,
    whistled_corpus,
    write_manifest,
    write_wav,
)
from torch import nn


@pytest.fixture
def torchaudio():
    return pytest.importorskip("torchaudio")


def relative_error(found, expected):
    return np.linalg.norm(np.asarray(found) - np.asarray(expected)) / np.linalg.norm(expected)


def transducer_loss(torchaudio, logits, labels):
    """Of one utterance. torchaudio takes no empty transcript, whose only path is all blanks."""
    if not labels:
        return -logits.log_softmax(-1)[:, 0, 0].sum()
    ints = [torch.tensor(values, dtype=torch.int32) for values in ([labels], [len(logits)], [len(labels)])]
    return torchaudio.functional.rnnt_loss(logits[None].contiguous(), *ints, blank=0)


@pytest.mark.parametrize(("window", "milliseconds", "bins"), [("povey", 25, 80), ("hamming", 20, 40)])
def test_filter_banks_match_kaldi_native_fbank(window, milliseconds, bins, tmp_path):
    kaldi = pytest.importorskip("kaldi_native_fbank")
    time = np.arange(30011) / 16000
    sound = 0.3 * np.sin(2 * np.pi * 1500 * time**2) + np.random.default_rng(0).normal(0.05, 0.05, len(time))
    write_wav(tmp_path / "clip.wav", sound)
    options = kaldi.FbankOptions()
    options.frame_opts.dither = 0
    options.frame_opts.window_type = window
    options.frame_opts.frame_length_ms = milliseconds
    options.mel_opts.num_bins = bins
    peer = kaldi.OnlineFbank(options)
    peer.accept_waveform(16000, (sound * 32767).astype("<i2").tolist())
    expected = np.stack([peer.get_frame(frame) for frame in range(peer.num_frames_ready)])

    keys = {"window": window, "window_ms": milliseconds, "mel_bins": bins, "normalize": "none"}
    found = voxfit_probe.features(str(tmp_path / "clip.wav"), json.dumps({"features": keys}))
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("seed", range(5))
def test_the_loss_and_its_gradients_match_torchaudio(seed, activation, torchaudio):
    draw = np.random.default_rng(seed)
    shapes = [
        (6, 0),
        (1, 0),
        (1, 4),
        (3, 11),
        *zip(draw.integers(2, 60, 3), draw.integers(1, 20, 3), strict=True),
    ]
    width, classes = draw.integers(5, 70, 2)
    lengths = [int(frames) for frames, _ in shapes]
    labels = [draw.integers(1, classes, count).tolist() for _, count in shapes]
    states = [len(own) + 1 for own in labels]
    sizes = [(sum(lengths), width), (sum(states), width), (classes, width), (classes,)]
    arrays = [draw.normal(0, 0.5, size).astype("float32") for size in sizes]
    found = voxfit_probe.joint_loss(*arrays, lengths, labels, activation, DEVICE, "fp32")

    f, g, weight, bias = leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    losses = [
        transducer_loss(torchaudio, getattr(torch, activation)(frames[:, None] + own) @ weight.T + bias, text)
        for frames, own, text in zip(f.split(lengths), g.split(states), labels, strict=True)
    ]
    sum(losses).backward()
    np.testing.assert_allclose(found["losses"][:, 0], [loss.item() for loss in losses], rtol=1e-5)
    for gradient, leaf in zip(found["gradients"], leaves, strict=True):
        assert relative_error(gradient, leaf.grad) < 1e-4


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


def conformer_with_ctc(torchaudio, weights):
    """torchaudio's layers, with LayerNorm where they have BatchNorm. Returns the loss of an utterance."""
    layer = torchaudio.models.Conformer(48, 4, 192, 1, 15).conformer_layers[0]
    layer.conv_module.sequential[3] = ChannelNorm(48)
    names = {
        "ffn1.sequential.0.": "first_feed_forward.norm.",
        "ffn1.sequential.1.": "first_feed_forward.up.",
        "ffn1.sequential.4.": "first_feed_forward.down.",
        "self_attn_layer_norm.": "attention.norm.",
        "self_attn.in_proj_": "attention.in.",
        "self_attn.out_proj.": "attention.out.",
        "conv_module.layer_norm.": "convolution.norm.",
        "conv_module.sequential.0.": "convolution.in.",
        "conv_module.sequential.2.": "convolution.depthwise.",
        "conv_module.sequential.3.": "convolution.inner_norm.",
        "conv_module.sequential.5.": "convolution.out.",
        "ffn2.sequential.0.": "second_feed_forward.norm.",
        "ffn2.sequential.1.": "second_feed_forward.up.",
        "ffn2.sequential.4.": "second_feed_forward.down.",
        "final_layer_norm.": "norm.",
    }

    def loss(features, labels):
        x = features[None]
        for stage in range(2):
            kernel, bias = pair(weights, f"encoder.subsampling.{stage}")
            x = nn.functional.conv2d(
                x, kernel.view(len(kernel), 3, 3, -1).permute(0, 3, 1, 2), bias, 2, 1
            ).relu()
        x = nn.functional.linear(x.permute(1, 2, 0).flatten(1), *pair(weights, "encoder.projection"))[:, None]
        for index in range(2):
            own = {}
            for name, parameter in layer.named_parameters():
                theirs = next(prefix for prefix in names if name.startswith(prefix))
                value = weights[f"encoder.layers.{index}.{name.replace(theirs, names[theirs])}"]
                own[name] = (value.t() if "depthwise" in names[theirs] else value).reshape(parameter.shape)
            x = torch.func.functional_call(layer, own, (x, None))
        scores = nn.functional.linear(x, *pair(weights, "ctc.output")).log_softmax(-1)
        return nn.functional.ctc_loss(
            scores, torch.tensor([labels]), [len(scores)], [len(labels)], reduction="sum"
        )

    return loss


def kospeech_logits(weights, features, labels):
    """KoSpeech's architecture from torch.nn.LSTM, with the joint written out in full."""

    def lstm(x, name, directions):
        width = weights[f"{name}.hidden.weight"].shape[1]
        own = {
            f"{kind}_{side}_l0{suffix}": weights[f"{name}.{ours}.{kind}"].chunk(directions)[direction]
            for kind in ("weight", "bias")
            for side, ours in (("ih", "input"), ("hh", "hidden"))
            for direction, suffix in enumerate(["", "_reverse"][:directions])
        }
        return torch.func.functional_call(nn.LSTM(x.shape[1], width, bidirectional=directions == 2), own, x)[
            0
        ]

    encoded = lstm(lstm(features, "encoder.layers.0", 2), "encoder.layers.1", 2)
    predicted = lstm(weights["predictor.embedding.weight"][[0, *labels]], "predictor.layers.0", 1)
    f = nn.functional.linear(encoded, *pair(weights, "joint.encoder"))
    g = nn.functional.linear(predicted, *pair(weights, "joint.predictor"))
    return torch.cat(torch.broadcast_tensors(f[:, None], g[None]), -1) @ weights["joint.output.weight"].T


def kospeech_transducer(torchaudio, weights):
    return lambda features, labels: transducer_loss(
        torchaudio, kospeech_logits(weights, features, labels), labels
    )


def pair(weights, name):
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


@pytest.mark.parametrize(
    ("recipe", "model", "build"),
    [
        ("conformer-ctc-tiny", {**SMALL, "model.positions": "none", "model.kernel": 15}, conformer_with_ctc),
        (
            "kospeech-rnnt",
            {"model.layers": 2, "model.width": 24, "model.vocab_size": 40},
            kospeech_transducer,
        ),
    ],
)
def test_training_follows_a_plain_pytorch_loop(recipe, model, build, torchaudio, tmp_path):
    manifest = whistled_corpus(tmp_path, "clip", 3, seed=3)
    plain = {
        "dropout": 0,
        "augment.speeds": 1,
        "augment.freq_masks": 0,
        "augment.time_masks": 0,
        "tokens": "word",
    }
    front_end = {"features.window_ms": 25, "features.mel_bins": 80, "features.normalize": "scalar"}
    rule = {
        "optimizer.clip": 5,
        "optimizer.weight_decay": 0.5,
        "optimizer.beta2": 0.9,
        "optimizer.epsilon": 1e-5,
    }
    settings = {
        **model,
        **plain,
        **front_end,
        **rule,
        "data.train": manifest,
        "precision": "fp32",
        "batch": 3,
    }
    voxfit("train", recipe, {**settings, "out": tmp_path / "start", "steps": 1, "optimizer.lr": 0})
    schedule = {"optimizer.lr": 2e-3, "schedule.decay": "cosine", "schedule.warmup": 0, "schedule.floor": 0}
    voxfit("train", recipe, {**settings, **schedule, "out": tmp_path / "run", "steps": 6})

    weights = load_file(tmp_path / "start/checkpoints/step-00000001/model.safetensors")
    weights = {name: value.clone().requires_grad_() for name, value in weights.items()}
    rows = [line.split("\t") for line in manifest.read_text().splitlines()[1:]]
    words = sorted({word for _, text in rows for word in text.split()})
    utterances = [
        (
            torch.from_numpy(voxfit_probe.features(str(tmp_path / name), json.dumps(front_end))),
            [1 + words.index(word) for word in text.split()],
        )
        for name, text in rows
    ]
    decoupled = recipe != "kospeech-rnnt"
    groups = [
        {"params": [value], "weight_decay": 0 if decoupled and value.dim() == 1 else 0.5}
        for value in weights.values()
    ]
    optimizer = (torch.optim.AdamW if decoupled else torch.optim.Adam)(groups, 2e-3, (0.9, 0.9), 1e-5)
    rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)
    loss_of = build(torchaudio, weights)
    losses, norms = [], []
    for _ in range(6):
        optimizer.zero_grad()
        loss = sum(loss_of(*utterance) for utterance in utterances) / len(utterances)
        loss.backward()
        losses.append(loss.item())
        norms.append(nn.utils.clip_grad_norm_(weights.values(), 5).item())
        optimizer.step()
        rates.step()

    assert max(norms) > 5
    assert column(tmp_path / "run", "loss") == pytest.approx(losses, rel=1e-4)
    assert column(tmp_path / "run", "grad_norm") == pytest.approx(norms, rel=1e-3)
    for name, value in load_file(tmp_path / "run/checkpoints/step-00000006/model.safetensors").items():
        assert relative_error(value, weights[name].detach()) < 1e-3, name


@torch.no_grad()
def test_greedy_search_follows_a_plain_pytorch_loop(tmp_path):
    model = {
        "model.layers": 2,
        "model.width": 24,
        "model.vocab_size": 0,
        "tokens": "word",
        "precision": "fp32",
    }
    data = {"data.train": noise_corpus(tmp_path, "clip", [(0.3, 30)]), "out": tmp_path / "run"}
    voxfit("train", "kospeech-rnnt", {**model, **data, "steps": 1})
    search = {"decode.beam": 1, "decode.max_symbols": 3, "precision": "fp32"}
    found = voxfit("transcribe", tmp_path / "run", search, tmp_path / "clip0.wav").result["transcripts"][0][
        "text"
    ]

    weights = load_file(tmp_path / "run/checkpoints/step-00000001/model.safetensors")
    front_end = json.dumps({"features.window_ms": 20, "features.normalize": "scalar"})
    features = torch.from_numpy(voxfit_probe.features(str(tmp_path / "clip0.wav"), front_end))
    labels = []
    for frame in range(len(features)):
        for _ in range(3):
            if (best := kospeech_logits(weights, features, labels)[frame, -1].argmax().item()) == 0:
                break
            labels.append(best)
    assert len(set(labels)) > 1
    assert found.split() == [WORDS[label - 1] for label in labels]


def test_the_tri_stage_schedule_rises_holds_and_falls_to_its_floor(tmp_path):
    small = {
        "model.layers": 1,
        "model.width": 8,
        "model.vocab_size": 0,
        "tokens": "word",
        "schedule.warmup": 4,
    }
    data = {"data.train": noise_corpus(tmp_path, "clip", [(0.1, 1)]), "out": tmp_path / "run"}
    voxfit("train", "kospeech-rnnt", {**small, **data, "steps": 20})
    falling = [math.exp(math.log(0.05) * step / 10) for step in range(10)]
    assert np.array(column(tmp_path / "run", "lr")) / 1e-4 == pytest.approx(
        [0.25, 0.5, 0.75, *[1] * 7, *falling]
    )


def test_error_rates_match_jiwer(trained, corpus, tmp_path):
    jiwer = pytest.importorskip("jiwer")
    rows = [line.split("\t") for line in corpus["data.valid"].read_text().splitlines()[1:]]
    # Some texts get a word that was never said, and lose one that was.
    references = [
        f"{text.partition(' ')[2]} élan" if index % 3 else text for index, (_, text) in enumerate(rows)
    ]
    paths = [corpus["data.valid"].parent / name for name, _ in rows]
    data = {"data.valid": write_manifest(tmp_path / "wrong.tsv", zip(paths, references, strict=True))}
    outputs = [entry["text"] for entry in voxfit("transcribe", trained, data).result["transcripts"]]
    scores = voxfit("eval", trained, data).result
    assert 0 < scores["wer"] < 1
    assert scores["wer"] == pytest.approx(jiwer.wer(references, outputs))
    assert scores["cer"] == pytest.approx(
        jiwer.cer(*([text.replace(" ", "") for text in side] for side in (references, outputs)))
    )
