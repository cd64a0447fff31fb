"""The JSON argument file of Transformers' run_clm.py, as a recipe."""

from collections.abc import Callable
from pathlib import Path

from voxfit import hubs
from voxfit.peers import trainer_checkpoint, transformers_model
from voxfit.peers.documents import Settings, number, read_json, require_values, suggestion

_RENAMED = {
    "train_file": "data.train",
    "validation_file": "data.valid",
    "output_dir": "out",
    "block_size": "block",
    "seed": "seed",
    "learning_rate": "optimizer.lr",
    "weight_decay": "optimizer.weight_decay",
    "adam_beta1": "optimizer.beta1",
    "adam_beta2": "optimizer.beta2",
    "adam_epsilon": "optimizer.epsilon",
    "max_grad_norm": "optimizer.clip",
    "num_train_epochs": "epochs",
}
_SCHEDULES = {
    "linear": "linear",
    "cosine": "half_cosine",
    "constant": "constant",
    "constant_with_warmup": "constant",
    "inverse_sqrt": "inverse_sqrt",
}
_ONLY: dict[str, tuple[object, ...]] = {
    "model_type": ("gpt2",),
    "lr_scheduler_type": tuple(_SCHEDULES),
    "optim": ("adamw_torch", "adamw_torch_fused", "adamw_hf", "adamw_apex_fused"),
    "label_smoothing_factor": (0,),
    "keep_linebreaks": (True,),
    "dataset_name": (None,),
    "config_overrides": (None,),
    "max_train_samples": (None,),
}
_CHECKPOINT_KEYS = ("resume_from_checkpoint", "check_point_name")
_USED = {
    *_RENAMED,
    *_ONLY,
    *_CHECKPOINT_KEYS,
    "model_name_or_path",
    "overwrite_output_dir",
    "config_name",
    "tokenizer_name",
    "max_steps",
    "warmup_steps",
    "warmup_ratio",
    "per_device_train_batch_size",
    "per_gpu_train_batch_size",
    "gradient_accumulation_steps",
    "save_steps",
    "eval_steps",
    "eval_strategy",
    "evaluation_strategy",
    "save_strategy",
    "fp16",
    "bf16",
    "no_cuda",
    "use_cpu",
}
# Real arguments that look like slips for those above.
_NEIGHBOURS = (
    "eval_batch_size",
    "eval_accumulation_steps",
    "max_eval_samples",
    "lr_scheduler_kwargs",
    "hub_strategy",
)


def is_one(content: Settings) -> bool:
    return bool(
        content.keys() & {"train_file", "model_name_or_path", "output_dir", "config_name", "dataset_name"}
    )


def settings_of(
    file: Path, workers_for: Callable[[object], int], notice: Callable[[str], None]
) -> tuple[Settings, Path | None]:
    """And the Trainer's checkpoint to go on from, if there is one."""
    arguments = {name: value for name, value in read_json(file).items() if value is not None}
    unused = sorted(arguments.keys() - _USED)
    for name in unused:
        if not name.endswith(_NEIGHBOURS) and (nearest := suggestion(name, _USED, 0.88)):
            raise ValueError(f'{file}: has the unknown argument "{name}".{nearest}')
    require_values(file, arguments, _ONLY)
    if unused:
        notice(f"{file}: these have no effect here: {', '.join(unused)}.")

    checkpoint = _checkpoint_of(arguments, file)
    if not checkpoint and trainer_checkpoint.is_one(Path(str(arguments.get("model_name_or_path", file)))):
        notice(
            "The checkpoint lends only its weights. To go on with its run, name it as resume_from_checkpoint."
        )
    settings = transformers_model.FINE_TUNING | _model_of(arguments, file, checkpoint)
    if checkpoint:
        own = trainer_checkpoint.settings_of(checkpoint, settings)
        settings |= {key: value for key, value in own.items() if key.startswith("start.")}
    settings |= {key: arguments[name] for name, key in _RENAMED.items() if name in arguments}
    if number(arguments, "block_size", 1) <= 0:
        del settings["block"]
    return settings | _run_of(arguments, workers_for(settings.get("out"))), checkpoint


def _checkpoint_of(arguments: Settings, file: Path) -> Path | None:
    """The one that is named, or else the newest in output_dir."""
    out = Path(str(arguments.get("output_dir", "")))
    for name in (
        arguments[key] for key in _CHECKPOINT_KEYS if isinstance(arguments.get(key), str) and arguments[key]
    ):
        if found := next(filter(trainer_checkpoint.is_one, (Path(name), out / name)), None):
            return found
        raise ValueError(
            f'{file}: names the checkpoint "{name}", but no folder of that name has trainer_state.json and '
            "optimizer.pt."
        )
    numbered = [
        own
        for own in out.glob("checkpoint-*")
        if own.name.rpartition("-")[2].isdigit() and trainer_checkpoint.is_one(own)
    ]
    if numbered and "output_dir" in arguments and not arguments.get("overwrite_output_dir"):
        return max(numbered, key=lambda own: int(own.name.rpartition("-")[2]))
    return None


def _on_hub(name: str) -> str:
    owner = (
        "distilbert/"
        if name == "distilgpt2"
        else "openai-community/"
        if name.startswith("gpt2")
        else "google-bert/"
    )
    return name if "/" in name else owner + name


def _located(name: object, download: Callable[[str], Path], file: Path) -> Path:
    if Path(str(name)).exists():
        return Path(str(name)).absolute()
    if not hubs.is_id(_on_hub(str(name))):
        raise ValueError(f'{file}: names "{name}", which is neither a path that exists nor a hub id.')
    return download(_on_hub(str(name)))


def _model_of(arguments: Settings, file: Path, checkpoint: Path | None) -> Settings:
    settings = transformers_model.architecture({}, file)
    if "model_name_or_path" in arguments:
        settings = transformers_model.settings_of(_located(arguments["model_name_or_path"], hubs.model, file))
    if "config_name" in arguments:
        config = _located(arguments["config_name"], hubs.configuration, file)
        config = config / "config.json" if config.is_dir() else config
        settings |= transformers_model.architecture(read_json(config), config)
    if checkpoint:
        settings |= transformers_model.settings_of(checkpoint)
    if "tokenizer_name" in arguments:
        settings["tokens"] = str(_located(arguments["tokenizer_name"], hubs.tokenizer, file))
    return settings


def _run_of(arguments: Settings, workers: int) -> Settings:
    on_each = number(
        arguments, "per_gpu_train_batch_size", number(arguments, "per_device_train_batch_size", 8)
    )
    schedule = arguments.get("lr_scheduler_type", "linear")
    warmup = number(arguments, "warmup_steps", 0) or number(arguments, "warmup_ratio", 0)
    settings = {
        "batch": round(on_each * number(arguments, "gradient_accumulation_steps", 1) * workers),
        "batch_workers": workers,
        "schedule.decay": _SCHEDULES[schedule],
        "schedule.warmup": 0 if schedule == "constant" else warmup,
        "precision": next((kind for kind in ("bf16", "fp16") if arguments.get(kind)), "auto"),
        "device": "cpu" if arguments.get("no_cuda") or arguments.get("use_cpu") else "auto",
        "each_epoch": any(
            arguments.get(f"{what}_strategy") == "epoch" for what in ("eval", "evaluation", "save")
        ),
    }
    for name, key in (("save_steps", "save_every"), ("eval_steps", "valid_every")):
        if number(arguments, name, 0) >= 1:
            settings[key] = arguments[name]
    if number(arguments, "max_steps", -1) > 0:
        settings |= {"steps": arguments["max_steps"], "epochs": None}
    return settings
