"""Fine-tunes wav2vec 2.0 on AN4 and scores it: python fine_tune_wav2vec2.py AN4_FOLDER OUT"""

import sys

import an4
import transformers

import voxfit

NAME = "facebook/wav2vec2-base-960h"
SETTINGS = {"memory": "3584MiB", "batch": 32, "steps": 6, "optimizer.lr": 3e-5}
model = transformers.Wav2Vec2ForCTC.from_pretrained(NAME, ctc_loss_reduction="sum", apply_spec_augment=False)
model.freeze_feature_encoder()
processor = transformers.Wav2Vec2Processor.from_pretrained(NAME)


def samples(rows):
    batch = processor(an4.clips(rows), sampling_rate=16000, padding=True, return_tensors="pt")
    return batch.input_values.to(model.device)


def loss(rows):  # This model has no padding mask, so each clip goes through it alone.
    labels = [
        processor.tokenizer(row["text"], return_tensors="pt").input_ids.to(model.device) for row in rows
    ]
    return sum(model(samples([row]), labels=own).loss for row, own in zip(rows, labels, strict=True))


def data(rows):
    return voxfit.Data(rows, sizes=[float(row["seconds"]) for row in rows])


def transcribe(rows):
    return [processor.decode(model(samples([row])).logits[0].argmax(-1)) for row in rows]


if __name__ == "__main__":
    an4.fine_tune(voxfit.Task(model, loss), data, transcribe, SETTINGS, *sys.argv[1:])
