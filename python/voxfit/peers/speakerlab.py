"""3D-Speaker's ECAPA-TDNN checkpoints, to and from voxfit's settings."""

import time
from pathlib import Path

from voxfit import torch_files
from voxfit.peers.documents import Settings, number, read_yaml, require_settings, write_yaml

_MODEL = "embedding_model.ckpt"
_FEATURES = {
    "features.normalize": "centre",
    "features.scale": 1,
    "features.window": "povey",
    "features.window_ms": 25,
    "features.shift_ms": 10,
    "features.stack": 1,
}

# The recipe's rate of 0.2 would undo what the weights have learned.
FINE_TUNING = {
    "epochs": 10,
    "optimizer.lr": 0.005,
    "schedule.floor": 0.01,
    "loss.margin_start": 0,
    "loss.margin_end": 0.3,
}


def weights_in(source: Path) -> Path | None:
    """Of an experiment's folder (its newest checkpoint), one checkpoint's folder, or a released model's
    folder or file."""
    if source.is_file():
        return source if source.suffix in (".ckpt", ".bin") else None
    saved = [own for own in source.glob(f"models/CKPT*/{_MODEL}") if own.with_name("CKPT.yaml").exists()]
    if saved:
        return max(saved, key=lambda own: number(read_yaml(own.with_name("CKPT.yaml")), "unixtime", 0))
    return next(filter(Path.exists, (source / _MODEL, source / "ecapa_tdnn.bin")), None)


def settings_of(file: Path) -> Settings:
    classifier = file.with_name("classifier.ckpt")
    weights = torch_files.weights_of(
        {"": file} | ({"classifier.": classifier} if file.name == _MODEL and classifier.exists() else {})
    )
    shapes = {name.removeprefix("module."): shape for name, shape in torch_files.shapes_in(weights).items()}
    try:
        width, bins, _ = shapes["blocks.0.conv.conv.weight"]
        sizes = {
            "model.width": width,
            "features.mel_bins": bins,
            "model.squeeze_width": shapes["blocks.1.se_block.conv1.conv.weight"][0],
            "model.attention_width": shapes["asp.tdnn.conv.conv.weight"][0],
            "model.embedding": shapes["fc.conv.weight"][0],
        }
    except KeyError as error:
        raise ValueError(
            f"{file}: has no tensor named {error}, so it is not 3D-Speaker's ECAPA-TDNN."
        ) from error
    config = (
        file.parents[2] / "config.yaml"
        if file.parent.name.startswith("CKPT") and len(file.parents) > 2
        else None
    )
    rate = read_yaml(config).get("sample_rate") if config and config.exists() else None
    return _FEATURES | sizes | {"weights": str(weights), "features.sample_rate": rate}


def export(settings: Settings, folder: Path, final: Path) -> None:
    require_settings(settings, _FEATURES, "3D-Speaker")
    epoch = max(settings["epochs"], 1)
    checkpoint = folder / "models" / f"CKPT-EPOCH-{epoch}-00"
    checkpoint.mkdir(parents=True)
    weights = folder / "model.safetensors"
    classes = torch_files.shapes_in(weights)["classifier.weight"][0]
    torch_files.save_as_state_dicts(
        weights, {"classifier.": checkpoint / "classifier.ckpt", "": checkpoint / _MODEL}
    )
    weights.unlink()
    (checkpoint / "epoch_counter.ckpt").write_text(str(epoch))
    write_yaml(checkpoint / "CKPT.yaml", {"epoch": epoch, "unixtime": time.time()})
    width, bins, rate = (
        settings["model.width"],
        settings["features.mel_bins"],
        settings["features.sample_rate"],
    )
    write_yaml(
        folder / "config.yaml",
        {
            "exp_dir": str(final.absolute()),
            "num_epoch": epoch,
            "sample_rate": rate,
            "feature_extractor.obj": "speakerlab.process.processor.FBank",
            "feature_extractor.args": {"n_mels": bins, "sample_rate": rate, "mean_nor": True},
            "embedding_model.obj": "speakerlab.models.ecapa_tdnn.ECAPA_TDNN.ECAPA_TDNN",
            "embedding_model.args": {
                "input_size": bins,
                "lin_neurons": settings["model.embedding"],
                "channels": [width] * 4 + [3 * width],
                "attention_channels": settings["model.attention_width"],
                "se_channels": settings["model.squeeze_width"],
            },
            "classifier.obj": "speakerlab.models.campplus.classifier.CosineClassifier",
            "classifier.args": {"input_dim": settings["model.embedding"], "out_neurons": classes},
            "checkpointer.obj": "speakerlab.utils.checkpoint.Checkpointer",
            "checkpointer.args": {
                "checkpoints_dir": "<exp_dir>/models",
                "recoverables": {"embedding_model": "<embedding_model>", "classifier": "<classifier>"},
            },
        },
    )
