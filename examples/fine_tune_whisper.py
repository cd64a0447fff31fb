"""Fine-tunes Whisper on AN4 and scores it: python fine_tune_whisper.py AN4_FOLDER OUT"""

import sys

import an4
import transformers
from torch.nn.functional import cross_entropy

import voxfit

NAME = "openai/whisper-tiny"
SETTINGS = {"memory": "2560MiB", "batch": 16, "steps": 12, "optimizer.lr": 5e-5}
model = transformers.WhisperForConditionalGeneration.from_pretrained(NAME)
processor = transformers.WhisperProcessor.from_pretrained(NAME, language="en", task="transcribe")


def mels(rows):
    batch = processor(an4.clips(rows), sampling_rate=16000, return_tensors="pt")
    return batch.input_features.to(model.device)


def loss(rows):
    text = processor.tokenizer([row["text"].lower() for row in rows], padding=True, return_tensors="pt")
    ids, mask = text.input_ids.to(model.device), text.attention_mask.to(model.device)
    logits = model(mels(rows), decoder_input_ids=ids[:, :-1], use_cache=False).logits
    return cross_entropy(logits.flatten(0, 1), ids.where(mask > 0, -100)[:, 1:].flatten(), reduction="sum")


def data(rows):  # Every clip is padded to 30 s, so only the text's length varies.
    tokens = [len(processor.tokenizer(row["text"].lower()).input_ids) - 1 for row in rows]
    return voxfit.Data(rows, sizes=tokens, counts=tokens)


def transcribe(rows):
    return processor.batch_decode(model.generate(mels(rows), language="en", max_length=44), True)


if __name__ == "__main__":
    an4.fine_tune(voxfit.Task(model, loss), data, transcribe, SETTINGS, *sys.argv[1:])
