import importlib
import json
import math

import numpy as np
import pytest
import torch
from peer_support import assert_gradients_agree, first_step, gradients_of, relative_error
from support import DEVICE, MIB, column, metrics, only_when_full, voxfit, write_wav

SIZES = {
    "model.width": 32,
    "model.squeeze_width": 8,
    "model.attention_width": 8,
    "model.embedding": 16,
    "crop": 0.5,
    "threads": 2,
}


def write_voices(folder, pitches, each):
    """A folder of speaker folders. A speaker is a pitch, which buzzes on and off."""
    draw = np.random.default_rng(each)
    for pitch in pitches:
        (folder / f"s{pitch}").mkdir(parents=True)
        for clip in range(each):
            time = np.arange(draw.integers(6000, 16000)) / 16000
            buzz = sum(np.sin(2 * np.pi * pitch * overtone * time) for overtone in range(1, 8)) * (
                np.sin(draw.uniform(15, 40) * time) > 0
            )
            write_wav(folder / f"s{pitch}" / f"{clip}.wav", 0.05 * buzz + draw.normal(0, 0.01, len(time)))
    return folder


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    return {
        "data.train": write_voices(folder / "train", range(100, 400, 30), 6),
        "data.valid": write_voices(folder / "valid", [125, 205, 290, 355], 5),
    }


@pytest.fixture(scope="module")
def run(voices, tmp_path_factory):
    out = tmp_path_factory.mktemp("speakers") / "run"
    assert (
        voxfit("train", "ecapa-tiny", SIZES | voices | {"out": out, "steps": 60}).result["valid"]["eer"] < 0.1
    )
    return out


def peer_network(width=32, squeezed=8, attention=8, embedding=16):
    """3D-Speaker's network, as its makers publish it in the modelscope package."""
    pytest.importorskip("modelscope")
    peer = importlib.import_module("modelscope.models.audio.sv.ecapa_tdnn")
    return peer.ECAPA_TDNN(
        80,
        lin_neurons=embedding,
        channels=[width] * 4 + [3 * width],
        attention_channels=attention,
        se_channels=squeezed,
    )


def test_a_step_agrees_with_the_peers_network_and_pytorchs_sgd(voices, tmp_path):
    torch.manual_seed(0)
    network, classes = peer_network(), torch.nn.Linear(16, 30, bias=False)
    torch.save(network.state_dict(), tmp_path / "embedding_model.ckpt")
    torch.save(classes.state_dict(), tmp_path / "classifier.ckpt")
    settings = {
        "data.train": voices["data.train"],
        "crop": 0.5,
        "batch": 12,
        "loss.margin_end": 0,
        "optimizer.lr": 0.2,
        "schedule.warmup": 0,
    }
    step = first_step(tmp_path, settings)

    labels = torch.tensor([own["target"] for own in step["examples"]])
    embeddings = network(torch.from_numpy(np.stack([own["inputs"] for own in step["examples"]])))
    cosines = torch.nn.functional.normalize(embeddings) @ torch.nn.functional.normalize(classes.weight).T
    widened = cosines.scatter(1, labels, (cosines.gather(1, labels).acos() + 0.3).cos())
    loss = torch.nn.functional.cross_entropy(32 * widened, labels[:, 0])
    loss.backward()
    assert step["loss"] == pytest.approx(loss.item(), rel=1e-3)
    expected = gradients_of(network) | {"classifier.weight": classes.weight.grad.numpy()}
    assert_gradients_agree({name: step["gradients"][name] for name in expected}, expected, 1e-3)

    torch.optim.SGD(
        [*network.parameters(), classes.weight], lr=0.2, momentum=0.9, nesterov=True, weight_decay=1e-4
    ).step()
    state = {name: value for name, value in network.state_dict().items() if "num_batches" not in name}
    assert (
        max(
            relative_error(step["updated"][name], value)
            for name, value in state.items()
            if value.norm() > 1e-3
        )
        < 1e-3
    )


def test_an_export_gives_the_peer_the_same_embeddings(run, voices, tmp_path):
    kaldi = pytest.importorskip("torchaudio.compliance.kaldi")
    soundfile, kaldiio = pytest.importorskip("soundfile"), pytest.importorskip("kaldiio")
    voxfit("export", run, {"out": tmp_path / "exp"})
    network = peer_network().eval()
    network.load_state_dict(torch.load(next(tmp_path.glob("exp/models/CKPT-*/embedding_model.ckpt"))))
    voxfit("embed", run, {"out": tmp_path / "a.npy", "precision": "fp32"})
    voxfit(
        "embed",
        tmp_path / "exp",
        {"data.valid": voices["data.valid"], "out": tmp_path / "b.ark", "precision": "fp32"},
    )
    archive = kaldiio.load_scp(str(tmp_path / "b.scp"))
    names = (tmp_path / "a.ids").read_text().splitlines()
    assert len(names) == 20
    for name, found in zip(names, np.load(tmp_path / "a.npy"), strict=True):
        features = kaldi.fbank(
            torch.from_numpy(soundfile.read(voices["data.valid"] / name, dtype="float32")[0])[None],
            num_mel_bins=80,
        )
        assert relative_error(found, network((features - features.mean(0))[None])[0].detach()) < 1e-3
        np.testing.assert_array_equal(archive[name], found[None])


def test_trials_in_either_order_give_the_figures_of_their_scores(run, voices, tmp_path):
    roc = pytest.importorskip("sklearn.metrics").roc_curve
    names = sorted(
        str(file.relative_to(voices["data.valid"])) for file in voices["data.valid"].glob("*/*.wav")
    )
    draw = np.random.default_rng(0)
    # A fifth of the labels is wrong, so that there are errors to count.
    trials = [(a, b, (a[:4] == b[:4]) != (draw.random() < 0.2)) for a in names for b in names if a < b]
    (tmp_path / "kaldi").write_text(
        "".join(f"{a} {b} {'target' if same else 'nontarget'}\n" for a, b, same in trials)
    )
    (tmp_path / "vox").write_text("".join(f"{int(same)}\t{a}\t{b}\r\n" for a, b, same in trials))
    found = voxfit("eval", run, {"data.trials": tmp_path / "kaldi", "scores": tmp_path / "scores"}).result
    assert found == voxfit("eval", run, {"data.trials": tmp_path / "vox"}).result
    scores = [float(line.split()[3]) for line in (tmp_path / "scores").read_text().splitlines()]
    false_alarms, hits, _ = roc([same for *_, same in trials], scores, drop_intermediate=False)
    assert found["eer"] == pytest.approx(np.interp(0, false_alarms - (1 - hits), false_alarms), abs=1e-6)
    assert found["min_dcf"] == pytest.approx(min(1 - hits + 99 * false_alarms), abs=1e-6)
    assert 0 < found["loss"] < 1

    (tmp_path / "bad").write_text(f"1 {names[0]} nobody.wav\n{names[0]} {names[1]}\n")
    assert [
        fault["line"]
        for fault in voxfit("eval", run, {"data.trials": tmp_path / "bad"}, status=2).result["faults"]
    ] == [1, 2]


def test_groups_are_whole_under_the_smallest_budget(run, voices):
    """20 examples are three groups, of 6, 7 and 7."""
    settings = SIZES | {
        "data.train": voices["data.train"],
        "batch": 20,
        "model.norm_group": 8,
        "weights": max(run.glob("checkpoints/*/model.safetensors")),
    }
    ample, least = first_step("ecapa-tiny", settings), first_step("ecapa-tiny", settings | {"memory": "1"})
    assert ample["micro_batches"] == least["micro_batches"] == 3
    assert_gradients_agree(least["gradients"], ample["gradients"], 1e-5)
    assert_gradients_agree(least["updated"], ample["updated"], 1e-5)


def test_a_last_step_of_one_example_trains(voices, tmp_path):
    voxfit(
        "train",
        "ecapa-tiny",
        SIZES | {"data.train": voices["data.train"], "out": tmp_path, "batch": 59, "epochs": 2},
    )
    assert column(tmp_path, "examples") == [59, 1, 59, 1]
    assert all(0 < norm < math.inf for norm in column(tmp_path, "grad_norm"))


def test_a_run_keeps_its_speakers_and_a_new_one_may_have_others(run, voices, tmp_path):
    assert json.loads((run / "speakers.json").read_text()) == [f"s{pitch}" for pitch in range(100, 400, 30)]
    done = voxfit("train", run, {"data.train": voices["data.valid"], "out": tmp_path / "other", "steps": 1})
    assert "classifier.weight starts anew" in done.errors


def kaldi_folder(folder, scp, utt2spk):
    folder.mkdir()
    (folder / "wav.scp").write_text(scp)
    (folder / "utt2spk").write_text(utt2spk)
    return folder


def test_bad_lists_are_named_before_a_model_is_built(voices, tmp_path):
    clip = next(voices["data.train"].glob("*/*.wav"))
    (tmp_path / "train.csv").write_text("ID,dur,path,start,stop,spk\n")
    (tmp_path / "noise.scp").write_text("")
    both = f"a {clip}\nb {clip}\n"
    cases = [
        ({"data.train": tmp_path / "train.csv"}, "train.csv", "no rows"),
        ({"data.train": kaldi_folder(tmp_path / "one", both, "a x\nb x\n")}, "one", "only one speaker"),
        (
            {"data.train": kaldi_folder(tmp_path / "ids", both + f"c {clip}\n", "a x\nb y\nd z\n")},
            "utt2spk:3",
            "wav.scp:3",
        ),
        ({"data.train": voices["data.train"], "augment.noise": tmp_path / "noise.scp"}, "noise.scp", "empty"),
    ]
    for settings, *parts in cases:
        done = voxfit("train", "ecapa", settings | {"out": tmp_path / "run"}, status=2)
        assert all(part in done.errors for part in parts), done.errors
        assert "parameters" not in done.errors
        assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_silent_speech_noise_and_rooms_give_a_finite_loss(precision, tmp_path):
    for name in ("speech/a/1", "speech/a/2", "speech/b/1", "speech/b/2", "noise/1"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_wav(tmp_path / f"{name}.wav", np.zeros(4000))
    lists = {
        "data.train": tmp_path / "speech",
        "augment.noise": tmp_path / "noise",
        "augment.reverb": tmp_path / "noise",
    }
    voxfit(
        "train", "ecapa-tiny", SIZES | lists | {"out": tmp_path / "run", "steps": 4, "precision": precision}
    )
    assert all(math.isfinite(line["loss"]) and "skipped" not in line for line in metrics(tmp_path / "run"))


@only_when_full
def test_the_large_model_trains_a_group_of_64_in_2560_mib(voices, tmp_path):
    settings = {
        "data.train": write_voices(tmp_path / "voices", range(100, 420, 20), 4),
        "batch": 64,
        "steps": 1,
        "schedule.warmup": 0,
    }
    runs = {
        memory: voxfit("train", "ecapa", settings | {"memory": memory, "out": tmp_path / memory})
        for memory in ("2560MiB", "16GiB")
    }
    print(
        {
            memory: (done.peak_bytes / MIB, done.result, metrics(tmp_path / memory))
            for memory, done in runs.items()
        }
    )
    assert runs["16GiB"].result["plan"]["parameters"] == 20_767_552 + 48 * 192
    assert DEVICE != "cpu" or runs["2560MiB"].peak_bytes <= 2560 * MIB
    # After one step, the momentum is the gradient.
    for file in ("optimizer.safetensors", "model.safetensors"):
        small, large = (
            pytest.importorskip("safetensors.numpy").load_file(
                next((tmp_path / memory).glob(f"checkpoints/*/{file}"))
            )
            for memory in runs
        )
        assert_gradients_agree(small, large, 1e-5)


def test_a_new_run_keeps_the_classes_only_of_the_same_speakers(run, voices, tmp_path):
    clips = sorted(voices["data.train"].glob("*/*.wav"), reverse=True)
    for name, prefix in [("same", ""), ("others", "other-")]:
        rows = "".join(f"{clip}\t{prefix}{clip.parent.name}\n" for clip in clips)
        (tmp_path / f"{name}.tsv").write_text("path\tspeaker\n" + rows)
        done = voxfit(
            "train", run, {"data.train": tmp_path / f"{name}.tsv", "out": tmp_path / name, "steps": 1}
        )
        assert ("classifier.weight starts anew" in done.errors) == (name == "others")
    assert (tmp_path / "same" / "speakers.json").read_text() == (run / "speakers.json").read_text()
    assert column(tmp_path / "same", "loss")[0] < column(tmp_path / "others", "loss")[0] / 2
