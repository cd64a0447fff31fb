"""Transformers' GPT-2 folders, to and from voxfit's settings."""

from pathlib import Path
from typing import Any

from voxfit import text_tokenizers, torch_files
from voxfit.peers.documents import Settings, read_json, refuse_other_weights, require_values, write_json

# Transformers' key: voxfit's key, and Transformers' default.
_KEYS: dict[str, tuple[str, Any]] = {
    "vocab_size": ("model.vocab_size", 50257),
    "n_positions": ("model.positions", 1024),
    "n_embd": ("model.width", 768),
    "n_layer": ("model.layers", 12),
    "n_head": ("model.heads", 12),
    "n_inner": ("model.hidden", None),
    "resid_pdrop": ("model.dropout", 0.1),
    "embd_pdrop": ("model.embedding_dropout", 0.1),
    "attn_pdrop": ("model.attention_dropout", 0.1),
    "layer_norm_epsilon": ("model.epsilon", 1e-5),
    "initializer_range": ("model.initial_deviation", 0.02),
    "tie_word_embeddings": ("model.tied", True),
    "bos_token_id": ("decode.start_token", 50256),
    "eos_token_id": ("decode.end_token", 50256),
}

# reorder_and_upcast_attn is not here: attention's sums are in fp32 anyway.
_ONLY: dict[str, tuple[Any, ...]] = {
    "model_type": ("gpt2",),
    "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,),
}

# The Trainer's defaults.
FINE_TUNING = {
    "batch": 8,
    "epochs": 3,
    "seed": 42,
    "optimizer.lr": 5e-5,
    "optimizer.beta2": 0.999,
    "optimizer.weight_decay": 0,
    "optimizer.clip": 1,
    "schedule.decay": "linear",
    "schedule.warmup": 0,
    "schedule.floor": 0,
}


def architecture(config: Settings, file: Path) -> Settings:
    require_values(file, config, _ONLY)
    return {"model.family": "gpt2"} | {
        key: config.get(name, default) for name, (key, default) in _KEYS.items()
    }


def settings_of(folder: Path) -> Settings:
    """With the weights and the tokenizer, where the folder has them."""
    settings = architecture(read_json(folder / "config.json"), folder / "config.json")
    if weights := next(
        filter(Path.exists, (folder / "model.safetensors", folder / "pytorch_model.bin")), None
    ):
        settings["weights"] = str(weights.absolute())
    elif any(folder.glob("*.index.json")):
        raise ValueError(
            f"{folder}: has its weights in shards. Save them as one file, with a larger max_shard_size."
        )
    else:
        refuse_other_weights(folder, "model.safetensors")
    if tokenizer := text_tokenizers.file_in(folder):
        settings["tokens"] = str(tokenizer.absolute())
    return settings


def parameter_names(settings: Settings) -> list[str]:
    """In the order of the model's named_parameters()."""
    parts = ["ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]
    layers = [f"h.{layer}.{part}" for layer in range(int(settings["model.layers"])) for part in parts]
    pairs = [f"{layer}.{kind}" for layer in [*layers, "ln_f"] for kind in ("weight", "bias")]
    return ["wte.weight", "wpe.weight", *pairs, *([] if settings["model.tied"] else ["lm_head.weight"])]


def export(settings: Settings, folder: Path, _final: Path) -> None:
    config = {name: settings[key] for name, (key, _) in _KEYS.items()}
    config["vocab_size"] = torch_files.shapes_in(folder / "model.safetensors")["wte.weight"][0]
    added = {
        token["id"]: token["content"]
        for token in read_json(folder / "tokenizer.json").get("added_tokens") or []
    }
    options: Settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": config["n_positions"],
    }
    for end in ("bos_token", "eos_token"):
        if not 0 <= config[f"{end}_id"] < config["vocab_size"]:
            config[f"{end}_id"] = None
        elif config[f"{end}_id"] in added:
            options[end] = added[config[f"{end}_id"]]
    write_json(folder / "config.json", {"architectures": ["GPT2LMHeadModel"], "model_type": "gpt2"} | config)
    write_json(folder / "tokenizer_config.json", options)
