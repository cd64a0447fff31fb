import json
import math
import shutil

import numpy as np
import pytest
import torch
from peer_support import assert_gradients_agree, first_step, gradients_of
from support import column, metrics, only_when_full, shared, voxfit

from voxfit import text_tokenizers

transformers = pytest.importorskip("transformers")

SMALL = {"n_layer": 2, "n_embd": 32, "n_head": 4, "n_positions": 32, "vocab_size": 300}
NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}


@pytest.fixture(scope="module")
def gpt2():
    from voxfit import hubs

    try:
        return hubs.model("openai-community/gpt2")
    except ValueError as error:
        pytest.skip(str(error))


def wikitext(folder, name, lines):
    text = (shared("wikitext-2") / name).read_text(encoding="utf-8")
    (folder / name).write_text("".join(text.splitlines(keepends=True)[:lines]), encoding="utf-8")
    return folder / name


def blocks_of(file, tokenizer, block):
    """As run_clm.py: each line alone, joined, and cut."""
    lines = file.read_text(encoding="utf-8").splitlines(keepends=True)
    ids = [token for own in tokenizer(lines)["input_ids"] for token in own]
    return torch.tensor(ids[: len(ids) // block * block]).view(-1, block)


def perplexity(model, blocks):
    with torch.no_grad():
        return math.exp(np.mean([model.eval()(own[None], labels=own[None]).loss.item() for own in blocks]))


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder
    ), transformers.AutoTokenizer.from_pretrained(folder)


def without_prefix(gradients):
    return {name.removeprefix("transformer."): values for name, values in gradients.items()}


def test_gpt2s_loss_and_gradients_agree(gpt2, tmp_path):
    model, tokenizer = load(gpt2)
    blocks = blocks_of(wikitext(tmp_path, "valid.txt", 8), tokenizer, 128)[:2]
    (tmp_path / "ids.jsonl").write_text(
        "".join(json.dumps({"input_ids": own}) + "\n" for own in blocks.tolist())
    )
    step = first_step(gpt2, {"data.train": tmp_path / "ids.jsonl", "block": 128, "dropout": 0})
    theirs = model(blocks, labels=blocks)
    assert step["loss"] == pytest.approx(theirs.loss.item(), rel=1e-3)
    # Over this vocabulary, PyTorch's softmax in fp32 puts some gradients 4e-3 from those of fp64.
    torch.nn.functional.cross_entropy(theirs.logits[:, :-1].double().mT, blocks[:, 1:]).backward()
    print(assert_gradients_agree(step["gradients"], without_prefix(gradients_of(model)), 1e-3))


def test_gpt2s_perplexity_and_greedy_text_agree(gpt2, tmp_path):
    model, tokenizer = load(gpt2)
    text = wikitext(tmp_path, "test.txt", 18)
    found = voxfit("eval", "openai-community/gpt2", {"data.valid": text, "precision": "fp32"}).result
    assert found["perplexity"] == pytest.approx(perplexity(model, blocks_of(text, tokenizer, 1024)), rel=1e-3)

    prompts = ["The capital of France is", "In 1969, after years of work on the problem, a team of"]
    texts = voxfit("generate", gpt2, {"decode.tokens": 24, "precision": "fp32"}, *prompts).result["texts"]
    for prompt, own in zip(prompts, texts, strict=True):
        ids = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=24, do_sample=False)
        assert own["text"] == tokenizer.decode(ids[0], skip_special_tokens=True)


def tokens_in_a_run(tokens, text, folder):
    """Through the tokenizer that the run exports."""
    sizes = {"model.layers": 1, "model.width": 8, "model.heads": 1, "block": 16, "steps": 1, "batch": 1}
    voxfit("train", "gpt2-tiny", sizes | {"tokens": tokens, "data.train": text, "out": folder / "run"})
    voxfit("export", folder / "run", {"out": folder / "export"})
    model, tokenizer = load(folder / "export")
    blocks = blocks_of(text, tokenizer, 16)
    found = voxfit("eval", folder / "run", {"data.valid": text, "precision": "fp32"}).result
    assert (found["examples"], found["perplexity"]) == (
        len(blocks),
        pytest.approx(perplexity(model, blocks), rel=1e-5),
    )
    return blocks, tokenizer


MIXED = "Héllo,  WORLD!\n\n話說天下大勢，分久必合。\n\tit's 3.14 <|endoftext|> naïve 😀\n" * 6  # noqa: RUF001


@pytest.mark.parametrize("kind", ["vocab.json", "vocab.txt"])
def test_a_tokenizer_in_older_files_is_transformers_own(kind, gpt2, tmp_path):
    (tmp_path / "text.txt").write_text(MIXED, encoding="utf-8")
    (tmp_path / "old").mkdir()
    for file in (
        [gpt2 / "vocab.json", gpt2 / "merges.txt"]
        if kind == "vocab.json"
        else [shared("bert-base-chinese") / kind]
    ):
        shutil.copy(file, tmp_path / "old")
    peer = (
        transformers.GPT2Tokenizer if kind == "vocab.json" else transformers.BertTokenizer
    ).from_pretrained(tmp_path / "old")
    blocks, _ = tokens_in_a_run(tmp_path / "old" / kind, tmp_path / "text.txt", tmp_path)
    assert blocks.equal(blocks_of(tmp_path / "text.txt", peer, 16))


@pytest.mark.parametrize("tokens", ["char", "bpe:280"])
def test_a_learned_tokenizer_loses_nothing(tokens, tmp_path):
    (tmp_path / "text.txt").write_text(MIXED, encoding="utf-8")
    _, tokenizer = tokens_in_a_run(tokens, tmp_path / "text.txt", tmp_path)
    assert tokenizer.decode(tokenizer(MIXED)["input_ids"]) == MIXED
    assert len(tokenizer(MIXED)["input_ids"]) < len(MIXED.encode())


def train_with_trainer(model, blocks, out, **arguments):
    options = transformers.TrainingArguments(
        out, use_cpu=True, report_to="none", logging_steps=1, disable_tqdm=True, **arguments
    )
    trainer = transformers.Trainer(
        model, options, train_dataset=[{"input_ids": own, "labels": own} for own in blocks]
    )
    trainer.train()
    return trainer.state.log_history


@pytest.mark.parametrize("recipe", ["arguments", "folder"])
def test_a_trainers_checkpoint_goes_on_as_the_trainer_does(recipe, tmp_path):
    """Every block is the same, so that the two orders do not matter. The Trainer's steps are 2 x 3 blocks."""
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**SMALL, **NO_DROPOUT, tie_word_embeddings=recipe == "folder")
    )
    blocks = torch.randint(300, (1, 32)).repeat(60, 1)
    arguments = {
        "learning_rate": 3e-3,
        "adam_beta2": 0.98,
        "weight_decay": 0.1,
        "num_train_epochs": 2,
        "warmup_steps": 3,
    }
    history = train_with_trainer(
        model,
        blocks,
        tmp_path / "out",
        per_device_train_batch_size=2,
        gradient_accumulation_steps=3,
        save_steps=7,
        **arguments,
    )
    (tmp_path / "ids.jsonl").write_text(
        "".join(json.dumps({"input_ids": own}) + "\n" for own in blocks.tolist())
    )
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\n")
    arguments |= {
        "train_file": str(tmp_path / "ids.jsonl"),
        "tokenizer_name": str(tmp_path / "vocab.txt"),
        "output_dir": str(tmp_path / "out"),
        "per_device_train_batch_size": 2,
        "block_size": 32,
        "check_point_name": "checkpoint-7",
        "do_train": True,
    }
    (tmp_path / "arguments.json").write_text(json.dumps(arguments))
    if recipe == "arguments":
        voxfit("train", tmp_path / "arguments.json", {"precision": "fp32"})
    else:
        places = {
            "data.train": tmp_path / "ids.jsonl",
            "tokens": tmp_path / "vocab.txt",
            "out": tmp_path / "out",
        }
        voxfit("train", tmp_path / "out" / "checkpoint-7", places | {"precision": "fp32"})

    assert column(tmp_path / "out", "step") == list(range(8, 21))
    assert set(column(tmp_path / "out", "examples")) == {6}
    assert column(tmp_path / "out", "lr") == pytest.approx([line["learning_rate"] for line in history[7:20]])
    voxfit("export", tmp_path / "out", {"out": tmp_path / "export"})
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "export")
    assert perplexity(exported, blocks[:1]) == pytest.approx(perplexity(model, blocks[:1]), rel=1e-3)


def test_pickled_weights_load_and_new_tokens_keep_the_trained_rows(tmp_path):
    config = transformers.GPT2Config(**SMALL)
    config.save_pretrained(tmp_path / "model")
    model = transformers.GPT2LMHeadModel(config)
    torch.save(model.state_dict(), tmp_path / "model" / "pytorch_model.bin")
    (tmp_path / "model" / "vocab.txt").write_text(
        "[UNK]\n[CLS]\n[SEP]\n" + "".join(f"w{word}\n" for word in range(400))
    )
    (tmp_path / "text.txt").write_text("w1 w399 w20\n" * 20)
    done = voxfit(
        "train",
        tmp_path / "model",
        {"data.train": tmp_path / "text.txt", "out": tmp_path / "run", "steps": 1, "optimizer.lr": 0},
    )
    assert "keeps its 300 trained rows, and has 103 new" in done.errors
    voxfit("export", tmp_path / "run", {"out": tmp_path / "export"})
    grown = load(tmp_path / "export")[0].state_dict()
    assert all(grown[name][: len(value)].equal(value) for name, value in model.state_dict().items())


@only_when_full
def test_fine_tuning_distilgpt2_gains_as_much_as_the_trainer(tmp_path):
    name, steps = "distilbert/distilgpt2", 60
    model, tokenizer = load(name)
    train, test = shared("wikitext-2") / "valid.txt", wikitext(tmp_path, "test.txt", 400)
    held_out = blocks_of(test, tokenizer, 128)
    before = perplexity(model, held_out)
    train_with_trainer(
        model, blocks_of(train, tokenizer, 128), tmp_path / "peer", max_steps=steps, save_strategy="no"
    )
    voxfit(
        "train",
        name,
        {"data.train": train, "data.valid": test, "block": 128, "steps": steps, "out": tmp_path / "run"},
    )
    ours, theirs = metrics(tmp_path / "run", "valid.jsonl")[-1]["perplexity"], perplexity(model, held_out)
    print(f"before {before}, voxfit {ours}, Trainer {theirs}")
    assert ours < 0.9 * before
    assert ours == pytest.approx(theirs, rel=0.02)
    voxfit("export", tmp_path / "run", {"out": tmp_path / "export"})
    assert perplexity(load(tmp_path / "export")[0], held_out) == pytest.approx(ours, rel=1e-3)


def test_added_tokens_beside_a_vocabulary_stay_whole(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nturn\n")
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<|turn|>": 6}))
    text_tokenizers.write(str(tmp_path), tmp_path / "none", tmp_path / "ours.json")
    ours = transformers.PreTrainedTokenizerFast(tokenizer_file=str(tmp_path / "ours.json"))
    assert ours("turn<|turn|>").input_ids == [2, 5, 6, 3]
