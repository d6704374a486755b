"""train_log.txt and TensorBoard, both continuous across a resume."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from mtda_sb.utils.files import write_text

logger = logging.getLogger(__name__)
History = Sequence[Mapping[str, Any]]


def _line(entry: Mapping[str, Any]) -> str:
    parts = [f"epoch {entry['epoch']}, step {entry['step']}, train loss {entry['train_loss']:.4f}"]
    for model, values in entry["valid"].items():
        parts.append(f"{model}: " + ", ".join(f"{key} {value:.4f}" for key, value in values.items()))
    return " | ".join(parts)


class TrainingLog:
    """The text log is written from the history in the checkpoint, so a repeated epoch stands in it once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def start(self, step: int, history: History) -> None:
        """TensorBoard drops what a killed run had logged after the checkpoint at `step`."""
        self._writer = SummaryWriter(self.folder / "tensorboard", purge_step=step + 1 if step else None)
        self._write(history)

    def step(self, step: int, loss: float, lr: float) -> None:
        self._writer.add_scalar("train/loss", loss, step)
        self._writer.add_scalar("train/lr", lr, step)

    def epoch(self, history: History) -> None:
        for model, values in history[-1]["valid"].items():
            for key, value in values.items():
                self._writer.add_scalar(f"valid_{model}/{key}", value, history[-1]["step"])
        self._writer.flush()
        self._write(history)
        logger.info(_line(history[-1]))

    def _write(self, history: History) -> None:
        write_text(self.folder / "train_log.txt", "".join(_line(entry) + "\n" for entry in history))

    def close(self) -> None:
        if hasattr(self, "_writer"):
            self._writer.close()
