"""Faults in people's data are named before training, and can be skipped."""

import json
import shutil

import numpy as np
import pytest
from support import SMALL, column, metrics, shared, voxfit, write_manifest, write_wav

CTC = "conformer-ctc-tiny"
TRANSDUCER = "conformer-transducer-tiny"


def clips(folder, **seconds):
    for seed, (name, length) in enumerate(seconds.items()):
        write_wav(folder / f"{name}.wav", np.random.default_rng(seed).uniform(-0.3, 0.3, int(16000 * length)))


def places(faults):
    return [(fault["file"].rpartition("/")[2], fault["line"], fault["kind"]) for fault in faults]


def notices(result):
    return {group["kind"]: [notice["line"] for notice in group["first"]] for group in result["notices"]}


@pytest.fixture
def flawed(tmp_path):
    """Lists with a fault of each kind among their sound rows."""
    clips(tmp_path, a=1, b=2.5, c=1.5, tick=0.01, header=0)
    (tmp_path / "zero.wav").touch()
    (tmp_path / "half.wav").write_bytes((tmp_path / "b.wav").read_bytes()[:40000])
    bad = [(f"{name}.wav", "a") for name in ("gone", "zero", "header", "half", "tick")]
    return {
        "data.train": write_manifest(
            tmp_path / "train.tsv", [("a.wav", "a b"), *bad, ("a.wav", "a b " * 20), ("b.wav", "b a")]
        ),
        "data.valid": write_manifest(tmp_path / "valid.tsv", [("tick.wav", "a"), ("c.wav", "a")]),
    }


def test_check_groups_all_faults_of_both_sets(flawed):
    checked = voxfit("check", CTC, flawed, status=2)
    kinds = [
        "missing audio",
        "empty audio",
        "empty audio",
        "truncated audio",
        "audio too short",
        "too many tokens",
    ]
    assert places(checked.result["faults"]) == [
        *(("train.tsv", line, kind) for line, kind in enumerate(kinds, 3)),
        ("valid.tsv", 2, "audio too short"),
    ]
    for part in ("7 faults", "empty audio (2)", "audio too short (2)", "train.tsv:6: ", "data.skip_bad=true"):
        assert part in checked.errors


def test_skipping_trains_as_a_clean_list_does_and_writes_what_was_left_out(flawed, tmp_path):
    run = {**SMALL, "batch": 2, "steps": 2, "data.valid": flawed["data.valid"], "data.skip_bad": "true"}
    faults = voxfit(
        "train", CTC, {**run, **flawed, "data.skip_bad": "false", "out": tmp_path / "no"}, status=2
    )
    skipped = voxfit("train", CTC, {**run, **flawed, "out": tmp_path / "run"})
    assert sorted(places(metrics(tmp_path / "run", "left_out.jsonl"))) == sorted(
        places(faults.result["faults"])
    )
    assert "missing audio (1)" in skipped.errors

    clean = write_manifest(tmp_path / "clean.tsv", [("a.wav", "a b"), ("b.wav", "b a")])
    voxfit("train", CTC, {**run, "data.train": clean, "out": tmp_path / "clean"})
    assert column(tmp_path / "run", "loss") == pytest.approx(column(tmp_path / "clean", "loss"), rel=1e-3)

    assert "Resuming" in voxfit("train", tmp_path / "run", {"steps": 3}).errors
    evaluated = voxfit("eval", tmp_path / "run")
    assert "valid.tsv:2" in evaluated.errors
    # A row that is mended makes it other data.
    shutil.copy(tmp_path / "c.wav", tmp_path / "gone.wav")
    assert "is not the data" in voxfit("train", tmp_path / "run", {"steps": 4}, status=2).errors


def test_skipping_stops_when_nothing_would_be_left(tmp_path):
    clips(tmp_path, tick=0.01)
    data = {
        "data.train": write_manifest(tmp_path / "list.tsv", [("tick.wav", "a")] * 7 + [("gone.wav", "a")])
    }
    errors = voxfit("train", CTC, {**data, "data.skip_bad": "true", "out": tmp_path / "run"}, status=2).errors
    for part in ("audio too short (7)", "missing audio (1)", "features.window_ms", "leave nothing"):
        assert part in errors


def test_notices_leave_their_rows_in_use(tmp_path):
    clips(tmp_path, a=1, b=2.5, c=5)
    shutil.copy(tmp_path / "b.wav", tmp_path / "copy.wav")
    rows = [("u1", "a", 0.1, "a b", "ann"), ("u2", "b", 2.5, "", "bob"), ("u1", "c", 5, "b", "ann")]
    (tmp_path / "train.jsonl").write_text(
        "".join(
            json.dumps(
                {"key": key, "source": f"{name}.wav", "source_len": 100 * seconds, "target": text, "spk": who}
            )
            + "\n"
            for key, name, seconds, text, who in rows
        )
    )
    clips(tmp_path, unrelated=0.5)
    nearly = bytearray((tmp_path / "b.wav").read_bytes())
    nearly[9000] ^= 1
    (tmp_path / "other.wav").write_bytes(nearly)
    valid = write_manifest(
        tmp_path / "valid.tsv", [("unrelated.wav", "a"), ("copy.wav", "a"), ("other.wav", "a z")]
    )
    data = {"data.train": tmp_path / "train.jsonl", "data.valid": valid, "tokens": "char"}
    result = voxfit("check", TRANSDUCER, data).result
    assert notices(result) == {
        "wrong declared length": [1],
        "empty text": [2],
        "repeated id": [3],
        "same audio in training and validation": [3],
        "unknown tokens": [4],
    }
    assert (result["examples"], result["seconds"], result["speakers"]) == (3, 8.5, 2)
    assert result["lengths"] == [{"from": low, "to": 2 * low, "examples": 1} for low in (1, 2, 4)]
    assert result["valid"]["unknown_share"] == pytest.approx(1 / 5)
    assert "5 notices" in voxfit("plan", TRANSDUCER, data).errors


@pytest.mark.parametrize("kind", ["list", "sentencepiece"])
def test_text_that_the_vocabulary_would_erase_is_refused(kind, tmp_path):
    clips(tmp_path, a=2)
    if kind == "list":
        tokens = tmp_path / "tokens.txt"
        tokens.write_text("<unk>\n" + "".join(f"{letter}\n" for letter in "yesno"))
    else:
        import sentencepiece

        tokens = tmp_path / "tokens.model"
        with tokens.open("wb") as model:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(["yes no"]), model_writer=model, model_type="char", minloglevel=2
            )
    data = {
        "data.train": write_manifest(tmp_path / "list.tsv", [("a.wav", "да нет"), ("a.wav", "")]),
        "tokens": tokens,
    }
    result = voxfit("check", TRANSDUCER, {**data, "data.skip_bad": "true"}, status=2).result
    assert result["unknown_share"] == (1 if kind == "list" else 0.5)
    assert places(result["faults"]) == [("list.tsv", 0, "unknown tokens")]
    write_manifest(tmp_path / "list.tsv", [("a.wav", "")])
    assert places(voxfit("check", TRANSDUCER, data, status=2).result["faults"]) == [
        ("list.tsv", 0, "empty text")
    ]


@pytest.mark.parametrize("locale", ["C", "zh_CN.GBK"])
def test_the_encoding_is_never_the_locales(locale, tmp_path, monkeypatch):
    monkeypatch.setenv("LC_ALL", locale)
    clips(tmp_path, a=1)
    (tmp_path / "wav.scp").write_text("u1 a.wav\nu2 flac -cds a.wav |\n")
    (tmp_path / "tokens.txt").write_text("a\n你\n好\n", encoding="utf-8")
    data = {"data.train": tmp_path, "tokens": tmp_path / "tokens.txt"}
    (tmp_path / "text").write_text("u1 a\nu2 你好\n", encoding="utf-8")
    assert voxfit("check", CTC, data).result["unknown_share"] == 0
    (tmp_path / "text").write_text("u1 a\nu2 你好\n", encoding="gbk")
    [fault] = voxfit("check", CTC, data, status=2).result["faults"]
    assert places([fault]) == [("text", 2, "wrong encoding")]
    assert "data.encoding" in fault["message"]
    assert voxfit("check", CTC, {**data, "data.encoding": "gbk"}).result["unknown_share"] == 0


def test_a_speaker_model_skips_bad_clips_and_their_trials(tmp_path):
    for speaker in ("ann", "bob"):
        (tmp_path / "people" / speaker).mkdir(parents=True)
        clips(tmp_path / "people" / speaker, a=1, b=1)
    (tmp_path / "people/bob/c.wav").touch()
    clips(tmp_path / "people/ann", tick=0.01)
    (tmp_path / "trials").write_text(
        "1 ann/a.wav ann/b.wav\n0 ann/a.wav bob/a.wav\n0 ann/tick.wav bob/a.wav\n"
    )
    data = {
        "data.train": tmp_path / "people",
        "data.valid": tmp_path / "people",
        "data.trials": tmp_path / "trials",
    }
    run = {"out": tmp_path / "run", "batch": 4, "steps": 1, "threads": 2, "data.skip_bad": "true"}
    assert voxfit("train", "ecapa-tiny", {**data, **run}).result["valid"]["trials"] == 2
    assert set(places(metrics(tmp_path / "run", "left_out.jsonl"))) == {
        ("c.wav", 0, "empty audio"),
        ("tick.wav", 0, "audio too short"),
        ("trials", 3, "unusable trial"),
    }


def test_a_language_model_skips_bad_lines_only_while_it_can_list_them(tmp_path):
    good = json.dumps({"text": "to be or not to be " * 200}) + "\n"
    data = {"data.train": tmp_path / "text.jsonl", "data.skip_bad": "true"}
    data["data.train"].write_text(good + "{broken\n" + good)
    assert places(voxfit("check", "gpt2-tiny", data).result["left_out"]) == [
        ("text.jsonl", 2, "unusable line")
    ]
    data["data.train"].write_text(good + "{broken\n" * 1001)
    voxfit("check", "gpt2-tiny", data, status=2)


def test_kospeech_files_train_as_they_are(tmp_path):
    (tmp_path / "1.pcm").write_bytes(np.random.default_rng(0).bytes(32000))
    (tmp_path / "transcripts.txt").write_text("1.pcm\t아 네\t4 3 5\n", encoding="utf-8")
    (tmp_path / "labels.csv").write_text(
        "id,char,freq\n0,<pad>,0\n1,<sos>,0\n2,<eos>,0\n3, ,9\n4,아,5\n5,네,4\n", encoding="utf-8"
    )
    data = {"data.train": tmp_path / "transcripts.txt", "tokens": tmp_path / "labels.csv"}
    voxfit("train", CTC, {**SMALL, **data, "out": tmp_path / "run", "batch": 1, "steps": 1})
    assert column(tmp_path / "run", "work") == [1]
    assert voxfit("plan", tmp_path / "run").result["costliest"][0]["tokens"] == 3


def test_public_corpora_measure_as_they_are_published():
    table = [line.split("\t") for line in (shared("an4") / "train.tsv").read_text().splitlines()]
    seconds = sum(float(row[table[0].index("seconds")]) for row in table[1:])
    an4 = voxfit("check", TRANSDUCER, {"data.train": shared("an4") / "train.tsv"}).result
    assert (an4["examples"], an4["speakers"], an4["seconds"]) == (948, 74, pytest.approx(seconds))
    librispeech = voxfit("check", TRANSDUCER, {"data.train": shared("librispeech-sample")}).result
    assert (librispeech["examples"], librispeech["speakers"], librispeech["notices"]) == (30, 3, [])
