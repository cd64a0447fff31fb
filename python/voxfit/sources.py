"""From what a command names, in any toolkit's terms, to voxfit's settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from voxfit import hubs, recipe_files, torch_files
from voxfit.peers import (
    funasr_command,
    funasr_model,
    run_clm,
    speakerlab,
    trainer_checkpoint,
    transformers_model,
)
from voxfit.peers.documents import Settings, number, read_json, suggestion


@dataclass
class Sources:
    """Its methods raise ValueError."""

    trains: bool
    overrides: Settings
    workers_for: Callable[[object], int]  # what a batch for each device is multiplied by, for this `out`
    notice: Callable[[str], None]
    count_examples: Callable[[Settings], int]

    def resolve(self, recipe: str, funasr_words: Mapping[str, str]) -> tuple[Settings, Path | None]:
        """The recipe's settings, or else the run's folder that it is."""
        if funasr_words:
            settings = funasr_command.translate(
                {"model": recipe, **funasr_words} if recipe else funasr_words, self.workers_for, self.notice
            )
        elif recipe not in recipe_files.names() and Path(recipe, "run.json").exists():
            settings = {}
        else:
            settings = self._settings_of(recipe, Path(), ())
        if (
            settings.get("model.family") == "paraformer"
            and settings.get("weights")
            and "tokens" in self.overrides
        ):
            funasr_model.require_extension(Path(settings["tokens"]), str(self.overrides["tokens"]))
        merged = settings | self.overrides
        if (
            settings.get("model.family") == "gpt2"
            and "model.vocab_size" in settings
            and not merged.get("tokens")
        ):
            raise ValueError(f"{recipe}: has no tokenizer. Add tokens=, with its file or hub id.")
        if self.trains and settings and not merged.get("weights") and (funasr_words or Path(recipe).is_dir()):
            self.notice("The model's folder has no weights, so they start at random.")
        if "model.variant" in settings and settings.get("weights") and not merged.get("features.cmvn"):
            self.notice("The model has no am.mvn, so its features are not normalised.")
        holder = self.overrides if "weights" in self.overrides else settings
        if holder.get("weights"):
            holder["weights"] = str(torch_files.weights_of({"": Path(holder["weights"])}))
        return settings, None if settings or not Path(recipe).is_dir() else Path(recipe)

    def _settings_of(self, recipe: str, folder: Path, including: tuple[Path, ...]) -> Settings:
        path = recipe_files.BUILT_IN / f"{recipe}.yaml" if recipe in recipe_files.names() else folder / recipe
        if not path.exists() and hubs.is_id(recipe):
            path = hubs.model(recipe)
        if not path.exists():
            raise ValueError(
                f'"{recipe}" is not a folder, file or built-in recipe ({", ".join(recipe_files.names())}).'
                + suggestion(recipe, recipe_files.names())
            )
        if weights := speakerlab.weights_in(path):
            return (
                self._settings_of("ecapa", folder, ())
                | speakerlab.FINE_TUNING
                | speakerlab.settings_of(weights)
            )
        if path.is_dir():
            return self._of_folder(path)
        if path.suffix.lower() == ".json" and (settings := self._of_json(path)):
            return settings
        if path.resolve() in including:
            raise ValueError(f"{path}: is its own base. Remove one `base` line.")
        settings = recipe_files.parse(path)
        if "base" not in settings:
            return settings
        base = self._settings_of(str(settings.pop("base")), path.parent, (*including, path.resolve()))
        return (
            base
            | (dict.fromkeys(["steps", "epochs"]) if settings.keys() & {"steps", "epochs"} else {})
            | settings
        )

    def _of_folder(self, folder: Path) -> Settings:
        if funasr_model.config_file(folder).exists():
            return funasr_model.FINE_TUNING | funasr_model.settings_of(
                funasr_model.read_config(folder), folder
            )
        if not (folder / "config.json").exists():
            raise ValueError(
                f"{folder}: has no run.json, config.yaml, config.json or embedding_model.ckpt, so it is not "
                "a run or a "
                "model. Name the `out` folder of a training run, or a model's folder."
            )
        settings = transformers_model.FINE_TUNING | transformers_model.settings_of(folder)
        if not self.trains or not trainer_checkpoint.is_one(folder):
            return settings
        settings |= trainer_checkpoint.settings_of(folder, settings)
        if not (settings | self.overrides)["schedule.decay"]:
            raise ValueError(
                f"{folder}: its rate does not show its schedule. Set schedule.decay and schedule.warmup."
            )
        return settings | self._global_batch(folder, settings | self.overrides, None)

    def _of_json(self, file: Path) -> Settings | None:
        """None for a recipe of voxfit's own, as JSON is YAML too."""
        content = read_json(file)
        if run_clm.is_one(content):
            settings, checkpoint = run_clm.settings_of(file, self.workers_for, self.notice)
            if checkpoint and self.trains:
                as_trained = settings | self.overrides | {"block": settings.get("block")}
                settings |= self._global_batch(
                    checkpoint, as_trained, int(number(content, "per_device_train_batch_size", 8))
                )
            return settings
        if content.keys() & {"model_type", "n_embd", "n_layer"}:
            return transformers_model.FINE_TUNING | transformers_model.architecture(content, file)
        return None

    def _global_batch(self, checkpoint: Path, settings: Settings, on_each_device: int | None) -> Settings:
        if "batch" in self.overrides:
            return {}
        batch = trainer_checkpoint.global_batch(
            checkpoint, self.count_examples(settings | {"steps": None}), on_each_device
        )
        self.notice(f"Going on from {checkpoint}, whose steps had {batch} blocks over all devices.")
        return {"batch": batch}
