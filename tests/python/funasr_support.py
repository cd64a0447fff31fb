"""Folders of seeded Paraformers that FunASR itself builds, and corpora for them."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from support import shared

# FunASR marks some functions for TorchScript, which the newest PyTorch lacks. They run as they are without
# it.
HAS_TORCHSCRIPT = hasattr(torch.jit, "script")
if not HAS_TORCHSCRIPT:
    torch.jit.script = lambda function: function
AutoModel = pytest.importorskip("funasr").AutoModel  # which also registers the models
tables = pytest.importorskip("funasr.register").tables

VARIANTS = ["Paraformer", "BiCifParaformer", "ContextualParaformer", "SeacoParaformer"]
CHARACTERS = "天地人山水火木金土日月星风云雨雪花草鸟鱼"
PIECES = ["he@@", "llo", "wor@@", "ld", "a", "b", "c", "it's", "7"]
TOKENS = ["<blank>", "<s>", "</s>", *CHARACTERS, *PIECES, "龘", "<unk>"]
NO_BIAS = TOKENS.index("龘")
DICTIONARY = {"hello": "he@@ llo", "world": "wor@@ ld"} | {word: word for word in [*CHARACTERS, *PIECES[4:]]}


def configuration(variant, large=False, wide=False):
    width = 512 if large or wide else 32
    sizes = {
        "attention_heads": 4,
        "linear_units": 2048 if large else 48,
        "kernel_size": 11,
        "dropout_rate": 0.1,
    }
    decoder = sizes | {"self_attention_dropout_rate": 0.1, "src_attention_dropout_rate": 0.1}
    timing = variant in ("BiCifParaformer", "SeacoParaformer")
    config = {
        "model": variant,
        "model_conf": {
            "ctc_weight": 0.0,
            "lsm_weight": 0.1,
            "length_normalized_loss": True,
            "predictor_weight": 1.0,
            "predictor_bias": 1,
            "sampling_ratio": 0.75,
            "inner_dim": width,
            "seaco_lsm_weight": 0.1,
            "NO_BIAS": NO_BIAS,
        },
        "encoder": "SANMEncoder",
        "encoder_conf": sizes
        | {
            "output_size": width,
            "num_blocks": 50 if large else 3,
            "input_layer": "pe",
            "attention_dropout_rate": 0.1,
        },
        "decoder": "ContextualParaformerDecoder"
        if variant == "ContextualParaformer"
        else "ParaformerSANMDecoder",
        "decoder_conf": decoder | {"num_blocks": 16 if large else 3, "att_layer_num": 16 if large else 2},
        "predictor": "CifPredictorV3" if timing else "CifPredictorV2",
        "predictor_conf": {
            "idim": width,
            "threshold": 1.0,
            "l_order": 1,
            "r_order": 1,
            "tail_threshold": 0.45,
        },
        "frontend": "WavFrontend",
        "frontend_conf": {
            "fs": 16000,
            "window": "hamming",
            "n_mels": 80,
            "lfr_m": 7,
            "lfr_n": 6,
            "dither": 0.0,
        },
        "tokenizer": "CharTokenizer",
        "tokenizer_conf": {"unk_symbol": "<unk>", "split_with_space": True},
    }
    if timing:
        config["predictor_conf"] |= {
            "smooth_factor2": 0.25,
            "noise_threshold2": 0.01,
            "upsample_times": 3,
            "use_cif1_cnn": False,
            "upsample_type": "cnn_blstm",
        }
    if variant == "SeacoParaformer":
        own = {
            "num_blocks": 4,
            "kernel_size": 21,
            "linear_units": 1024 if large else 40,
            "use_output_layer": False,
            "wo_input_layer": True,
        }
        config |= {"seaco_decoder": "ParaformerSANMDecoder", "seaco_decoder_conf": decoder | own}
    return config


def write_model(folder, config, tokens=TOKENS):
    """Returns FunASR's model."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "tokens.json").write_text(json.dumps(tokens, ensure_ascii=False), encoding="utf-8")
    (folder / "seg_dict").write_text(
        "".join(f"{word}\t{pieces}\n" for word, pieces in DICTIONARY.items()), encoding="utf-8"
    )
    shutil.copy(shared("paraformer-large-side-files") / "am.mvn", folder)
    torch.manual_seed(3)
    parts = {key: value for key, value in config.items() if key not in ("model", "model_conf")}
    model = tables.model_classes[config["model"]](
        **parts, **config["model_conf"], input_size=560, vocab_size=len(tokens)
    )
    with torch.no_grad():
        for name, value in model.named_parameters():
            if "norm" in name:
                value.add_(0.1 * torch.randn_like(value))
    torch.save({"state_dict": model.state_dict()}, folder / "model.pt")
    return model


def load(folder):
    return AutoModel(model=str(folder), device="cpu", disable_update=True, disable_pbar=True, ncpu=1)


def speech_clips(count):
    return sorted((shared("an4") / "train").glob("*/cen*.flac"))[:count]


def write_jsonl(file, clips, seed=0, **more):
    """Real speech, under texts that have nothing to do with it."""
    draw = np.random.default_rng(seed)
    rows = []
    for clip in clips:
        text = "".join(draw.choice(list(CHARACTERS), draw.integers(2, 8))) + " Hello b"
        rows.append({"key": clip.stem, "source": str(clip), "target": text, **more})
    file.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return rows
