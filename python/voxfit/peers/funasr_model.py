"""FunASR's Paraformer folders, to and from voxfit's settings."""

import json
from pathlib import Path
from typing import Any

from voxfit import torch_files
from voxfit.peers.documents import (
    Settings,
    number,
    read_json,
    read_text,
    read_yaml,
    refuse_other_weights,
    require_settings,
    require_values,
    write_json,
    write_yaml,
)

# FunASR's key: voxfit's key, and FunASR's default.
_Table = dict[str, tuple[str, Any]]

_COMMON: _Table = {
    "model_conf.ctc_weight": ("model.ctc_weight", 0.5),
    "model_conf.lsm_weight": ("loss.smoothing", 0.0),
    "model_conf.length_normalized_loss": ("loss.per_token", False),
    "model_conf.predictor_weight": ("loss.count_weight", 0.0),
    "model_conf.predictor_bias": ("model.end_token", 0),
    "model_conf.sampling_ratio": ("loss.glancing", 0.2),
    "encoder_conf.output_size": ("model.width", 256),
    "encoder_conf.num_blocks": ("model.layers", 6),
    "encoder_conf.attention_heads": ("model.heads", 4),
    "encoder_conf.linear_units": ("model.hidden", 2048),
    "encoder_conf.kernel_size": ("model.kernel", 11),
    "encoder_conf.sanm_shfit": ("model.shift", 0),
    "encoder_conf.dropout_rate": ("model.dropout", 0.1),
    "encoder_conf.attention_dropout_rate": ("model.attention_dropout", 0.0),
    "predictor_conf.l_order": ("model.predictor.left", 1),
    "predictor_conf.r_order": ("model.predictor.right", 1),
    "predictor_conf.smooth_factor": ("model.predictor.scale", 1.0),
    "predictor_conf.noise_threshold": ("model.predictor.floor", 0.0),
    "predictor_conf.tail_threshold": ("decode.tail", 0.0),
    "frontend_conf.fs": ("features.sample_rate", 16000),
    "frontend_conf.window": ("features.window", "hamming"),
    "frontend_conf.n_mels": ("features.mel_bins", 80),
    "frontend_conf.frame_length": ("features.window_ms", 25),
    "frontend_conf.frame_shift": ("features.shift_ms", 10),
    "frontend_conf.lfr_m": ("features.stack", 1),
    "frontend_conf.lfr_n": ("features.stride", 1),
    "frontend_conf.dither": ("features.dither", 1.0),
}
_TIMING: _Table = {
    "predictor_conf.smooth_factor2": ("model.timing.scale", 1.0),
    "predictor_conf.noise_threshold2": ("model.timing.floor", 0.0),
    "predictor_conf.upsample_times": ("model.timing.steps", 5),
    "predictor_conf.upsample_type": ("model.timing.layers", "cnn"),
    "predictor_conf.use_cif1_cnn": ("model.timing.from_convolution", True),
}


def _decoder(section: str, prefix: str) -> _Table:
    own: _Table = {
        "num_blocks": ("layers", 6),
        "att_layer_num": ("attention_layers", 6),
        "attention_heads": ("heads", 4),
        "linear_units": ("hidden", 2048),
        "kernel_size": ("kernel", 21),
        "sanm_shfit": ("shift", 0),
        "dropout_rate": ("dropout", 0.1),
        "self_attention_dropout_rate": ("memory_dropout", 0.0),
        "src_attention_dropout_rate": ("attention_dropout", 0.0),
    }
    return {f"{section}.{name}": (f"{prefix}.{key}", default) for name, (key, default) in own.items()}


_COMMON |= _decoder("decoder_conf", "model.decoder")
_CONTEXTUAL: _Table = {"model_conf.use_decoder_embedding": ("model.shared_hotword_embedding", False)}
_SEACO: _Table = _decoder("seaco_decoder_conf", "model.hotword_decoder") | {
    "model_conf.NO_BIAS": ("model.no_hotword_token", 8377),
    "model_conf.seaco_lsm_weight": ("loss.hotword_smoothing", 0.0),
    "model_conf.seaco_weight": ("loss.decoder_weight", 0.01),
}

# FunASR's class: voxfit's variant, the classes of its decoder and predictor, and its keys.
_VARIANTS = {
    "Paraformer": ("plain", "ParaformerSANMDecoder", "CifPredictorV2", _COMMON),
    "BiCifParaformer": ("bicif", "ParaformerSANMDecoder", "CifPredictorV3", _COMMON | _TIMING),
    "ContextualParaformer": (
        "contextual",
        "ContextualParaformerDecoder",
        "CifPredictorV2",
        _COMMON | _CONTEXTUAL,
    ),
    "SeacoParaformer": ("seaco", "ParaformerSANMDecoder", "CifPredictorV3", _COMMON | _TIMING | _SEACO),
}

_ONLY: dict[str, tuple[Any, ...]] = {
    "encoder": ("SANMEncoder",),
    "frontend": ("WavFrontend", "wav_frontend"),
    "tokenizer": ("CharTokenizer",),
    "normalize": (None,),
    "specaug": (None, "SpecAugLFR"),
    "frontend_conf.snip_edges": (True,),
    "encoder_conf.input_layer": ("pe",),
    "encoder_conf.positionwise_layer_type": ("linear",),
    "encoder_conf.selfattention_layer_type": ("sanm",),
    "encoder_conf.interctc_use_conditioning": (False,),
    "decoder_conf.input_layer": ("embed",),
    "predictor_conf.threshold": (1.0,),
    "model_conf.share_embedding": (False,),
    "model_conf.blank_id": (0,),
    "model_conf.sos": (1,),
    "model_conf.eos": (2,),
    "model_conf.bias_encoder_type": ("lstm",),
    "model_conf.bias_encoder_bid": (False,),
    "model_conf.bias_encoder_dropout_rate": (0.0,),
    "model_conf.seaco_length_normalized_loss": (True,),
} | {
    f"{section}_conf.{name}": values
    for section in ("encoder", "decoder", "seaco_decoder")
    for name, values in {"normalize_before": (True,), "concat_after": (False,), "lora_list": (None,)}.items()
}

# Each file's key in the configuration, and its usual names.
_FILES = {
    "init_param": ["model.pt", "model.safetensors"],
    "tokenizer_conf.token_list": ["tokens.json", "tokens.txt"],
    "tokenizer_conf.seg_dict_file": ["seg_dict"],
    "frontend_conf.cmvn_file": ["am.mvn"],
}

# voxfit's key for each of FunASR's that describes the model.
KEYS = {name: key for *_, table in _VARIANTS.values() for name, (key, _) in table.items()} | {
    "init_param": "weights",
    "tokenizer_conf.token_list": "tokens",
    "tokenizer_conf.seg_dict_file": "seg_dict",
    "frontend_conf.cmvn_file": "features.cmvn",
    "frontend_conf.upsacle_samples": "features.scale",
    "model_conf.train_decoder": "loss.decoder_weight",
    "specaug": "augment.time_masks",
    "specaug_conf.apply_freq_mask": "augment.freq_masks",
    "specaug_conf.num_freq_mask": "augment.freq_masks",
    "specaug_conf.freq_mask_width_range": "augment.freq_width",
    "specaug_conf.apply_time_mask": "augment.time_masks",
    "specaug_conf.num_time_mask": "augment.time_masks",
    "specaug_conf.time_mask_width_range": "augment.time_width",
}

# Cautious, for a model that is named without FunASR's training options.
FINE_TUNING = {"batch": "120s", "epochs": 5, "optimizer.lr": 5e-5, "optimizer.weight_decay": 0}


def _listed_files(folder: Path) -> Settings:
    if not (folder / "configuration.json").exists():
        return {}
    listed = read_json(folder / "configuration.json").get("file_path_metas", {})
    inner = {
        f"{key}.{name}": file
        for key, own in listed.items()
        if isinstance(own, dict)
        for name, file in own.items()
    }
    return {
        key: folder / file
        for key, file in (listed | inner).items()
        if isinstance(file, str) and (folder / file).is_file()
    }


def config_file(folder: Path) -> Path:
    return Path(_listed_files(folder).get("config", folder / "config.yaml"))


def read_config(folder: Path) -> Settings:
    """Its files are the folder's own; those of a folder that FunASR trained into lie where its
    configuration says."""
    config = read_yaml(config_file(folder))
    config.setdefault("tokenizer_conf.seg_dict_file", config.get("tokenizer_conf.seg_dict"))
    config.pop("init_param", None)
    listed = _listed_files(folder)
    for key, names in _FILES.items():
        own = listed.get(key) or next(filter(Path.exists, (folder / name for name in names)), None)
        config[key] = own or (folder / config[key] if isinstance(config.get(key), str) else None)
    return config


def settings_of(config: Settings, folder: Path) -> Settings:
    file = config_file(folder)
    require_values(file, {"model": config.get("model")}, {"model": tuple(_VARIANTS)})
    variant, decoder, predictor, table = _VARIANTS[config["model"]]
    require_values(file, config, _ONLY | {"decoder": (decoder,), "predictor": (predictor,)})
    settings: Settings = {
        "model.family": "paraformer",
        "model.variant": variant,
        "features.normalize": "none",
    }
    settings |= {key: config.get(name, default) for name, (key, default) in table.items()}
    for prefix in ("model.decoder", "model.hotword_decoder"):
        if settings.get(f"{prefix}.shift", 0) is None:
            settings[f"{prefix}.shift"] = int(number(settings, f"{prefix}.kernel", 0) - 1) // 2
    if variant == "seaco" and not config.get("model_conf.train_decoder", True):
        settings["loss.decoder_weight"] = 0
    settings["features.scale"] = 32768 if config.get("frontend_conf.upsacle_samples", True) else 1
    if config["tokenizer_conf.token_list"] is None:
        raise ValueError(
            f"{folder}: has no tokens.json or tokens.txt. Copy it from the model that this one came from."
        )
    if config["init_param"] is None:
        refuse_other_weights(folder, "model.pt")
    for name in _FILES:
        if config[name] is not None:
            settings[KEYS[name]] = str(Path(config[name]).absolute())
    return settings | _masks(config)


def _masks(config: Settings) -> Settings:
    settings: Settings = {}
    for axis, usual in (("freq", [0, 20]), ("time", [0, 0])):
        applies = config.get("specaug") and config.get(f"specaug_conf.apply_{axis}_mask", True)
        widths = config.get(f"specaug_conf.{axis}_mask_width_range") or usual
        above = number({axis: widths[-1] if isinstance(widths, list) else widths}, axis, 0)
        settings[f"augment.{axis}_masks"] = config.get(f"specaug_conf.num_{axis}_mask", 2) if applies else 0
        settings[f"augment.{axis}_width"] = above - 1 if above > 2 else 0
    return settings


def require_extension(trained: Path, tokens: str) -> None:
    """Trained rows are kept by their place, so a new list must start as the model's does."""

    def listed(file: Path) -> list[str]:
        text = read_text(file)
        return list(
            json.loads(text)
            if file.suffix == ".json"
            else (line.split()[0] for line in text.split("\n") if line.split())
        )

    old = listed(trained)
    if not Path(tokens).is_file() or listed(Path(tokens))[: len(old)] != old:
        raise ValueError(
            f'tokens is "{tokens}", but the weights need the {len(old)} tokens of {trained}, in order. Add '
            "new ones after them."
        )


def export(settings: Settings, folder: Path, _final: Path) -> None:
    require_settings(settings, {"features.normalize": "none"}, "FunASR")
    model, (variant, decoder, predictor, table) = next(
        entry for entry in _VARIANTS.items() if entry[1][0] == settings["model.variant"]
    )
    config = {
        key: values[0] for key, values in _ONLY.items() if "." not in key or key == "encoder_conf.input_layer"
    }
    config |= {
        "model": model,
        "decoder": decoder,
        "predictor": predictor,
        "predictor_conf.idim": settings["model.width"],
    }
    for name, (key, default) in table.items():
        whole = isinstance(settings[key], float) and settings[key].is_integer()
        config[name] = (
            type(default)(settings[key]) if whole or isinstance(settings[key], bool) else settings[key]
        )
    # FunASR would add the dither when it transcribes too.
    config |= {"frontend_conf.dither": 0.0, "frontend_conf.upsacle_samples": settings["features.scale"] > 1}
    require_settings(settings, {"features.scale": 32768 if settings["features.scale"] > 1 else 1}, "FunASR")
    if variant in ("contextual", "seaco"):
        config["model_conf.inner_dim"] = settings["model.width"]
    if variant == "seaco":
        config |= {
            "model_conf.train_decoder": settings["loss.decoder_weight"] > 0,
            "seaco_decoder": decoder,
            "seaco_decoder_conf.use_output_layer": False,
            "seaco_decoder_conf.wo_input_layer": True,
        }
    config |= {
        "specaug": "SpecAugLFR",
        "specaug_conf.apply_time_warp": False,
        "specaug_conf.lfr_rate": settings["features.stack"] - 1,
        "specaug_conf.num_freq_mask": settings["augment.freq_masks"],
        "specaug_conf.freq_mask_width_range": [0, settings["augment.freq_width"] + 1],
        "specaug_conf.num_time_mask": settings["augment.time_masks"],
        "specaug_conf.time_mask_width_range": [0, int(settings["augment.time_width"]) + 1],
        "tokenizer_conf.unk_symbol": "<unk>",
        "tokenizer_conf.split_with_space": True,
        "dataset_conf.batch_sampler": "BatchSampler",
        "dataset_conf.index_ds": "IndexDSJsonl",
    }
    write_yaml(folder / "config.yaml", config)

    files: Settings = {"init_param": "model.pt", "config": "config.yaml"}
    files["tokenizer_conf"] = {"token_list": "tokens.json", "seg_dict_file": "seg_dict"}
    files["frontend_conf"] = {"cmvn_file": "am.mvn"} if (folder / "am.mvn").exists() else {}
    write_json(
        folder / "configuration.json",
        {
            "framework": "pytorch",
            "task": "auto-speech-recognition",
            "model": {"type": "funasr"},
            "file_path_metas": files,
        },
    )
    torch_files.save_as_state_dicts(folder / "model.safetensors", {"": folder / "model.pt"})
    (folder / "model.safetensors").unlink()
