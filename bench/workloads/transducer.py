"""A Conformer-M transducer with 1,024 classes, on LibriSpeech's lengths.

The peer is torchaudio's Conformer, masks and loss, between the same subsampling, predictor and joint.
"""

import measure

from workloads import padded, read_batches, read_clip, write_sorted_batches

NAME, PEER, UNIT = "Conformer transducer", "torchaudio", "s"
CLASSES, LAYERS, WIDTH, JOINT, BINS_LEFT = 1024, 16, 256, 640, 19


def products(seconds, tokens):
    frames = seconds * 25
    subsampling = 2 * 39 * 9 * WIDTH + BINS_LEFT * 10 * WIDTH**2
    encoder = subsampling + LAYERS * (23 * WIDTH**2 + 2 * frames * WIDTH) + WIDTH * JOINT
    return frames * encoder + (tokens + 1) * (9 * JOINT**2 + frames * JOINT * CLASSES)


def prepare(folder, scale):
    corpus = measure.librispeech_sizes(20_000)[0]
    sizes = write_sorted_batches(folder, corpus, 4 * scale, lambda number: f"w{number % (CLASSES - 1)}")
    (folder / "words.txt").write_text("".join(f"w{word}\n" for word in range(CLASSES - 1)))
    keys = {"data.train": folder / "train.jsonl", "tokens": folder / "words.txt", "batch": 4 * scale}
    flops = 6 * sum(products(*size) for size in sizes)
    return "conformer-transducer", keys | {"augment.speeds": 1}, flops / sum(seconds for seconds, _ in sizes)


def peer(folder, machine):
    import torch
    import torchaudio
    from torch import nn

    model = nn.ModuleDict(
        {
            "subsample": nn.Sequential(
                nn.Conv2d(1, WIDTH, 3, 2), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 3, 2), nn.ReLU()
            ),
            "flatten": nn.Linear(BINS_LEFT * WIDTH, WIDTH),
            "encoder": torchaudio.models.Conformer(WIDTH, 4, 4 * WIDTH, LAYERS, 31, 0.1),
            "embedding": nn.Embedding(CLASSES, JOINT),
            "predictor": nn.LSTM(JOINT, JOINT, batch_first=True),
            "from_frames": nn.Linear(WIDTH, JOINT),
            "from_states": nn.Linear(JOINT, JOINT),
            "output": nn.Linear(JOINT, CLASSES),
        }
    ).to(machine.device)
    machine.tune(*model.encoder.conformer_layers)
    masks = torchaudio.transforms.SpecAugment(10, 100, 2, 27, p=0.05)

    def features(clip):
        banks = torchaudio.compliance.kaldi.fbank(clip[None], num_mel_bins=80)
        return masks(((banks - banks.mean(0)) / banks.std(0)).T[None])[0].T

    def steps():
        for rows in read_batches(folder):
            clips = [read_clip(row["source"]) for row in rows]
            speech, lengths = padded([features(clip) for clip in clips], machine.device)
            texts = [torch.tensor([int(word[1:]) + 1 for word in row["target"].split()]) for row in rows]
            labels, counts = padded(texts, machine.device)
            lengths = ((lengths - 1) // 2 - 1) // 2
            with machine.autocast():
                frames = model.flatten(model.subsample(speech[:, None]).transpose(1, 2).flatten(2))
                frames = model.from_frames(model.encoder(frames, lengths)[0])
                states = model.predictor(model.embedding(nn.functional.pad(labels, (1, 0))))[0]
                logits = model.output((frames[:, :, None] + model.from_states(states)[:, None]).tanh())
            loss = torchaudio.functional.rnnt_loss(
                logits.float(), labels.int(), lengths.int(), counts.int(), 0
            )
            del logits
            yield loss, sum(map(len, clips)) / 16000

    return torch.optim.AdamW(model.parameters(), 1e-4, fused=True), steps
