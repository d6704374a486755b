"""Where a model's files are. It imports no torch, so a command can look before it chooses a runtime."""

from pathlib import Path

from mtda_sb.utils.errors import UserError

HPARAMS_FILE, WEIGHTS_FILE, CARD_FILE = "hyperparams.yaml", "model.safetensors", "README.md"


def model_within(source: Path) -> Path | None:
    """The model folder itself, or the one inside a run's folder."""
    return next((folder for folder in (source / "model", source) if (folder / WEIGHTS_FILE).exists()), None)


def find_model(source: Path) -> Path:
    if (folder := model_within(source)) is None:
        raise UserError(f"{source} holds no {WEIGHTS_FILE}. Pass the folder `model` that a finished run writes.")
    return folder
