"""What the two examples share: AN4's lists (columns path, seconds and text), and scoring."""

import csv
import re
from pathlib import Path

import jiwer
import soundfile
import torch

import voxfit


def read(table):
    with table.open(newline="") as lines:
        return [row | {"path": table.parent / row["path"]} for row in csv.DictReader(lines, delimiter="\t")]


def clips(rows):
    return [soundfile.read(row["path"], dtype="float32")[0] for row in rows]


@torch.no_grad()
def word_error_rate(transcribe, rows):
    heard = [text for first in range(0, len(rows), 4) for text in transcribe(rows[first : first + 4])]
    return jiwer.wer([row["text"] for row in rows], [re.sub(r"[^\w']", " ", text).upper() for text in heard])


def fine_tune(task, data, transcribe, settings, folder, out):
    training, test = read(Path(folder, "train.tsv")), read(Path(folder, "test.tsv"))
    print(f"WER before: {word_error_rate(transcribe, test):.1%}")
    voxfit.train(task, settings, data={"train": data(training)}, out=out)
    print(f"WER after: {word_error_rate(transcribe, test):.1%}")
