"""One module for each model, with:

    NAME, PEER, UNIT    for the table
    prepare(folder, scale)  writes the data; returns voxfit's recipe and keys, and the FLOPs of a unit of work
    peer(folder, machine)  returns the peer's optimizer, and a generator of each step's (loss, work)
    prepare_use(folder, weight_bytes), use(folder, machine)  the same for transcribing, embedding or
                        generating; the first also returns the job's FLOPs as `product`, or the bytes of
                        weights that it reads as `reading`
    PARAMETERS          of the model that is used

FLOPs are those of the model's products, forward and backward, without padding or recomputing.
"""

import json
import os
import wave

import measure

# The first one is a warm-up.
STEPS = 4


def write_clip(path, seconds):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(os.urandom(2 * round(16000 * seconds)))
    return str(path)


def read_clip(path, **span):
    import soundfile
    import torch

    return torch.from_numpy(soundfile.read(path, dtype="float32", **span)[0])


def write_sorted_batches(folder, sizes, batch, word):
    """Neighbours in the sorted corpus, as a peer's sampler would batch them; voxfit shuffles them."""
    sizes = sorted(sizes)
    places = [0.5] + [(step + 0.5) / (STEPS - 1) for step in range(STEPS - 1)]
    chosen = [size for place in places for size in sizes[int(place * (len(sizes) - batch)) :][:batch]]
    rows = [
        {
            "source": write_clip(folder / f"{index}.wav", seconds),
            "target": " ".join(word(31 * index + 17 * at) for at in range(tokens)),
        }
        for index, (seconds, tokens) in enumerate(chosen)
    ]
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return chosen


def read_batches(folder):
    rows = measure.read_lines(folder / "train.jsonl")
    batch = len(rows) // STEPS
    return [rows[first : first + batch] for first in range(0, len(rows), batch)]


def padded(tensors, device, value=0):
    import torch

    lengths = torch.tensor([len(own) for own in tensors])
    return torch.nn.utils.rnn.pad_sequence(tensors, True, value).to(device), lengths.to(device)
