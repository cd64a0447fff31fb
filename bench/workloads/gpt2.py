"""GPT-2 with 21,128 tokens, on blocks of 512, with dropout."""

import json
import random

import measure

from workloads import STEPS

NAME, PEER, UNIT = "GPT-2", "Transformers", "tokens"
CLASSES, BLOCK, LAYERS, WIDTH = 21128, 512, 12, 768
PRETRAINED, PROMPT, NEW_TOKENS = "openai-community/gpt2", "The history of the city begins", 200
PARAMETERS = 124_439_808


def prepare(folder, scale):
    draw, batch = random.Random(0), 4 * scale
    blocks = [{"input_ids": draw.choices(range(CLASSES), k=BLOCK)} for _ in range(STEPS * batch)]
    (folder / "train.jsonl").write_text("".join(json.dumps(block) + "\n" for block in blocks))
    (folder / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\n")
    keys = {"tokens": folder / "vocab.txt", "model.vocab_size": CLASSES, "block": BLOCK, "batch": batch}
    products = LAYERS * (12 * WIDTH**2 + BLOCK * WIDTH) + CLASSES * WIDTH
    return "gpt2", keys | {"data.train": folder / "train.jsonl"}, 6 * products


def peer(folder, machine):
    import torch
    import transformers

    config = transformers.GPT2Config(vocab_size=CLASSES, bos_token_id=1, eos_token_id=2, use_cache=False)
    model = transformers.GPT2LMHeadModel(config).to(machine.device).train()
    machine.tune(model)
    blocks = torch.tensor([row["input_ids"] for row in measure.read_lines(folder / "train.jsonl")])

    def steps():
        for ids in blocks.to(machine.device).chunk(STEPS):
            with machine.autocast():
                loss = model(input_ids=ids, labels=ids).loss
            yield loss, ids.numel()

    return torch.optim.AdamW(model.parameters(), 6e-4, fused=True), steps


def prepare_use(folder, weight_bytes):
    keys = {"prompt": PROMPT, "decode.end_token": -1}
    sizes = [keys | {"decode.tokens": count} for count in (1, 1 + NEW_TOKENS)]
    return "generate", PRETRAINED, sizes, NEW_TOKENS, {"reading": NEW_TOKENS * weight_bytes * PARAMETERS}


def use(folder, machine):
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED).to(machine.device)
    machine.tune(model)
    prompt = transformers.AutoTokenizer.from_pretrained(PRETRAINED)(PROMPT, return_tensors="pt")
    return [
        lambda count=count: model.generate(
            **prompt.to(machine.device), do_sample=False, min_new_tokens=count, max_new_tokens=count
        )
        for count in (1, NEW_TOKENS)
    ]
