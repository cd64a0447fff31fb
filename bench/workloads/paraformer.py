"""Paraformer-large with 8,404 tokens, on AISHELL-1's lengths."""

import json
from pathlib import Path

import measure

from workloads import padded, read_batches, read_clip, write_sorted_batches

NAME, PEER, UNIT = "Paraformer-large", "FunASR", "s"
CLASSES, WIDTH, HIDDEN = 8404, 512, 2048
PARAMETERS = 220_084_533


def character(number):
    return chr(0x4E00 + number % (CLASSES - 4))


def products(seconds, tokens, decoder_passes=4 / 3):
    """The glancing sampler's pass has no backward half."""
    frames, tokens = seconds / 0.06, tokens + 1
    encoder = frames * (50 * (4 * WIDTH**2 + 2 * WIDTH * HIDDEN + 2 * frames * WIDTH) + 3 * WIDTH**2)
    layer = tokens * (2 * WIDTH**2 + 2 * WIDTH * HIDDEN + 2 * frames * WIDTH) + frames * 2 * WIDTH**2
    return encoder + decoder_passes * (16 * layer + tokens * WIDTH * (2 * HIDDEN + CLASSES))


def prepare(folder, scale):
    sizes = write_sorted_batches(folder, measure.aishell_sizes(), 16 * scale, character)
    tokens = ["<blank>", "<s>", "</s>", *map(character, range(CLASSES - 4)), "<unk>"]
    (folder / "tokens.json").write_text(json.dumps(tokens))
    keys = {"data.train": folder / "train.jsonl", "tokens": folder / "tokens.json", "batch": 16 * scale}
    # An export gives FunASR the same network.
    measure.voxfit("train", "paraformer", keys | {"batch": 1, "steps": 1, "out": folder / "outline"})
    measure.voxfit("export", folder / "outline", {"out": folder / "export"})
    flops = 6 * sum(products(*size) for size in sizes)
    return "paraformer", keys, flops / sum(seconds for seconds, _ in sizes)


def load(folder, machine):
    import torch

    parts = measure.funasr().AutoModel(
        model=str(folder / "export"),
        device=machine.device,
        disable_update=True,
        disable_pbar=True,
        ncpu=machine.threads,
    )
    # FunASR keeps its predictor in fp32, but tells only a GPU's autocast so.
    predict = torch.autocast(machine.device, enabled=False)(parts.model.predictor.forward)
    parts.model.predictor.forward = lambda hidden, *rest, **keys: predict(hidden.float(), *rest, **keys)
    machine.tune(*parts.model.encoder.encoders, *parts.model.decoder.decoders)
    return parts


def peer(folder, machine):
    import torch

    parts = load(folder, machine)
    model, front_end, tokenizer = parts.model.train(), parts.kwargs["frontend"], parts.kwargs["tokenizer"]
    front_end.dither = 1.0

    def steps():
        for rows in read_batches(folder):
            clips = [read_clip(row["source"]) for row in rows]
            speech = [front_end(clip[None], [len(clip)])[0][0] for clip in clips]
            texts = [torch.tensor(tokenizer.encode(row["target"])) for row in rows]
            with machine.autocast():
                loss = model(*padded(speech, machine.device), *padded(texts, machine.device, -1))[0]
            yield loss, sum(map(len, clips)) / 16000

    return torch.optim.Adam(model.parameters(), 1e-5, fused=True), steps


def prepare_use(folder, weight_bytes):
    sizes, seconds = measure.one_clip_and_more(folder, 48, {})
    heard = measure.voxfit("transcribe", folder / "outline", sizes[1])[0]["transcripts"][1:]
    lengths = [(Path(own["path"]).stat().st_size / 32000, len(own["text"].replace(" ", ""))) for own in heard]
    flops = 2 * sum(products(*own, decoder_passes=1) for own in lengths)
    return "transcribe", folder / "outline", sizes, seconds, {"product": flops}


def use(folder, machine):
    parts = load(folder, machine)

    def transcribe(paths):
        """FunASR's AutoModel takes one file at a time on a CPU, so its model is given the batches."""
        for first in range(0, len(paths), 16):
            own = paths[first : first + 16]
            parts.model.inference([read_clip(path) for path in own], key=own, **parts.kwargs)

    clips = [row["source"] for row in measure.read_lines(folder / "more.jsonl")]
    return [lambda: transcribe(clips[:1]), lambda: transcribe(clips[1:])]
