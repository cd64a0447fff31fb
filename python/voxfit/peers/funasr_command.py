"""FunASR's command line: `++key=value` over the model's own configuration."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from voxfit import hubs
from voxfit.peers import funasr_model
from voxfit.peers.documents import Settings, number, require_values, suggestion

_ALIASES = {
    "paraformer": "iic/speech_paraformer-large_asr_nat-zh-cn-16k-common-vocab8404-pytorch",
    "paraformer-zh": "iic/speech_seaco_paraformer_large_asr_nat-zh-cn-16k-common-vocab8404-pytorch",
    "paraformer-en": "iic/speech_paraformer-large-vad-punc_asr_nat-en-16k-common-vocab10020",
}

# Those that only change their names.
_RENAMED = {
    "output_dir": "out",
    "train_data_set_list": "data.train",
    "valid_data_set_list": "data.valid",
    "freeze_param": "freeze",
    "hotword": "decode.hotwords",
    "seed": "seed",
    "train_conf.max_epoch": "epochs",
    "train_conf.grad_clip": "optimizer.clip",
    "train_conf.keep_nbest_models": "keep_best",
    "train_conf.avg_nbest_model": "average_best",
    "optim": "optimizer.name",
    "optim_conf.lr": "optimizer.lr",
    "optim_conf.eps": "optimizer.epsilon",
    "optim_conf.weight_decay": "optimizer.weight_decay",
    "scheduler_conf.warmup_steps": "schedule.warmup",
}

# The key that each of the others goes into.
_TRANSLATED = {
    "model": "weights",
    "model_revision": "weights",
    "hub": "weights",
    "scp_file_list": "data.train",
    "device": "device",
    "scheduler": "schedule.decay",
    "optim_conf.betas": "optimizer.beta2",
    "batch_bins": "batch",
    "dataset_type": "batch",
    "dataset_conf.batch_type": "batch",
    "dataset_conf.batch_size": "batch",
    "dataset_conf.seaco_id": "model.no_hotword_token",
    "train_conf.accum_grad": "batch",
    "train_conf.validate_interval": "valid_every",
    "train_conf.save_checkpoint_interval": "save_every",
    "train_conf.avg_keep_nbest_models_type": "best_by",
    "train_conf.use_fp16": "precision",
    "train_conf.use_bf16": "precision",
}

_NEEDLESS = {
    "hotwords are drawn for the models that take them": ["dataset"],
    "the list's format is recognised, and wav.scp is read as it is": [
        "dataset_conf.index_ds",
        "data_type_list",
        "jsonl_file_out",
    ],
    "steps are random samples, packed without padding": [
        "dataset_conf.batch_sampler",
        "dataset_conf.sort_size",
        "dataset_conf.buffer_size",
        "dataset_conf.shuffle",
        "dataset_conf.batch_size_sample_max",
        "dataset_conf.int_pad_value",
        "dataset_conf.float_pad_value",
    ],
    "lengths are measured, and no clip is dropped in order to fit": [
        f"dataset_conf.{end}_{side}_length"
        for end in ("max", "min")
        for side in ("token", "source", "target")
    ],
    "the index is on disk, whatever the corpus's size": ["dataset_conf.data_split_num"],
    "loading takes threads of its own": ["dataset_conf.num_workers"],
    "the plan keeps the run inside `memory`": [
        "train_conf.use_deepspeed",
        "train_conf.deepspeed_config",
        "deepspeed_config",
        "train_conf.use_fsdp",
    ],
    "every step is logged to metrics.jsonl": ["train_conf.log_interval", "train_conf.use_wandb"],
    "a run in `out` is always resumed": ["train_conf.resume"],
    "there is no such step": ["train_conf.find_unused_parameters", "disable_update"],
}
_REASONS = {name: reason for reason, names in _NEEDLESS.items() for name in names}
_TARGETS = funasr_model.KEYS | _TRANSLATED | _RENAMED

# Where neither the command nor the model's configuration says.
_DEFAULTS = {
    "seed": 0,
    "optim": "adam",
    "optim_conf.lr": 1e-3,
    "scheduler_conf.warmup_steps": 25000,
    "train_conf.max_epoch": 100,
    "train_conf.grad_clip": 10,
    "train_conf.keep_nbest_models": 10,
    "train_conf.avg_nbest_model": 10,
}


def translate(
    words: Mapping[str, str], workers_for: Callable[[object], int], notice: Callable[[str], None]
) -> Settings:
    """`words` have no leading pluses. Raises ValueError."""
    for name in words.keys() - _TARGETS.keys() - _REASONS.keys():
        raise ValueError(f'Unknown override "++{name}".{suggestion(name, [*_TARGETS, *_REASONS])}')
    if "model" not in words:
        raise ValueError("FunASR's overrides need ++model, a folder or a hub id.")
    given = {name: _typed(name, text) for name, text in words.items()}
    folder = _folder_of(given)
    config = funasr_model.read_config(folder)
    trained_tokens = config["tokenizer_conf.token_list"]
    # A folder that FunASR trained into names that run's data and output.
    config = {
        name: value
        for name, value in config.items()
        if name in given or _RENAMED.get(name, "") not in _OF_A_RUN
    }
    config = _DEFAULTS | config | {name: value for name, value in given.items() if name != "model"}
    if "dataset_conf.seaco_id" in given and config["model"] == "SeacoParaformer":
        config["model_conf.NO_BIAS"] = given["dataset_conf.seaco_id"]

    settings = funasr_model.settings_of(config, folder) | _training(config, funasr_model.config_file(folder))
    settings |= _batches(config, settings, workers_for(settings.get("out")))
    if "tokenizer_conf.token_list" in given and trained_tokens:
        funasr_model.require_extension(trained_tokens, settings["tokens"])
    if given.get("train_conf.resume") is False and Path(settings.get("out", ""), "run.json").exists():
        raise ValueError(
            f"++train_conf.resume is false, but {settings['out']} holds a run. Choose another ++output_dir."
        )
    out = Path(settings.get("out", ""))
    resumes = config.get("train_conf.resume", True) and "out" in settings and "init_param" not in given
    if resumes and (out / "model.pt").exists() and not (out / "run.json").exists():
        raise ValueError(
            f"{out} holds a run of FunASR's, which voxfit does not resume. To start from its weights, add "
            f"++init_param={out / 'model.pt'}."
        )
    notice(
        "FunASR's overrides became:\n"
        + "\n".join(_outcome(name, text, settings) for name, text in words.items())
    )
    return settings


_OF_A_RUN = ("out", "data.train", "data.valid", "freeze")


def _typed(name: str, text: str) -> Any:
    if (
        _TARGETS.get(name) in ("out", "data.train", "data.valid", "weights", "decode.hotwords")
        and name != "scp_file_list"
    ):
        return text
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ValueError(f'++{name} is "{text}", which is not a value: {error}') from error


def _folder_of(given: Settings) -> Path:
    name = given["model"]
    if Path(name).is_dir():
        return Path(name)
    if name in _ALIASES:
        name = f"funasr/{name}" if given.get("hub") in ("hf", "huggingface") else _ALIASES[name]
    if not hubs.is_id(name):
        raise ValueError(f'++model is "{name}", which is neither a folder nor a hub id.')
    return hubs.model(name, given.get("model_revision"))


def _training(config: Settings, file: Path) -> Settings:
    require_values(file, config, {"scheduler": ("warmuplr",), "optim": ("adam", "adamw")})
    settings = {key: config[name] for name, key in _RENAMED.items() if config.get(name) is not None}
    settings.setdefault("optimizer.weight_decay", 0.01 if config["optim"] == "adamw" else 0)
    betas = config.get("optim_conf.betas") or [0.9, 0.999]
    if not isinstance(betas, list) or len(betas) != 2:
        raise ValueError(f"optim_conf.betas is {betas!r}, but must be a list of two numbers.")
    settings |= {"optimizer.beta1": betas[0], "optimizer.beta2": betas[1], "schedule.decay": "inverse_sqrt"}
    # FunASR's "acc" is of a pass that is told the count of tokens; the CER is of a real transcript.
    settings["best_by"] = "loss" if config.get("train_conf.avg_keep_nbest_models_type") == "loss" else "cer"
    settings["precision"] = next(
        (kind for kind in ("bf16", "fp16") if config.get(f"train_conf.use_{kind}")), "auto"
    )
    if "device" in config:
        settings["device"] = str(config["device"]).partition(":")[0]
    if isinstance(config.get("scp_file_list"), list) and "data.train" not in settings:
        settings["data.train"] = _audio_list_of(config["scp_file_list"])
    return settings


def _audio_list_of(files: list[Any]) -> str:
    """Its texts are found by their name, so the second file must have that."""
    audio = Path(str(files[0] if files else ""))
    texts = audio.parent / audio.name.replace("wav.scp", "text")
    if [Path(str(file)) for file in files[1:]] not in ([texts], [Path(f"{texts}.txt")]):
        raise ValueError(
            f"++scp_file_list must name a wav.scp and, beside it, {texts}.txt or {texts}. Rename the texts."
        )
    return str(audio)


def _batches(config: Settings, model: Settings, workers: int) -> Settings:
    """FunASR counts batches on one GPU, and voxfit optimizer steps over all."""
    accumulated = max(number(config, "train_conf.accum_grad", 1), 1)
    parts = accumulated * workers
    size = number(config, "dataset_conf.batch_size", 1)
    settings: Settings = {"each_epoch": True, "batch_workers": workers}
    if "batch_bins" in config:
        frame = number(model, "features.shift_ms", 10) * number(model, "features.stride", 1)
        milliseconds = number(config, "batch_bins", 0) * (
            1 if config.get("dataset_type") == "large" else frame
        )
        settings["batch"] = f"{milliseconds * parts / 1000:g}s"
    elif config.get("dataset_conf.batch_type", "example") == "example":
        settings["batch"] = f"{size * parts:.0f}"
        if model["model.variant"] in ("contextual", "seaco"):
            settings["loss.hotword_group"] = size
    else:
        settings["batch"] = f"{size * parts / 100:g}s"
    saving = number(config, "train_conf.save_checkpoint_interval", 5000)
    settings["save_every"] = math.ceil(saving / accumulated)
    validating = number(config, "train_conf.validate_interval", -1)
    settings["valid_every"] = math.ceil((validating if validating > 0 else saving) / accumulated)
    return settings


def _outcome(name: str, text: str, settings: Settings) -> str:
    key = _TARGETS.get(name)
    became = (
        f"{key}={settings[key]}"
        if key in settings
        else f"not needed: {_REASONS.get(name, 'this model has no use for it')}"
    )
    return f"  ++{name}={text}  ->  {became}"
