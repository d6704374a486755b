"""The default train logger: train_log.txt and TensorBoard, both continuous across a resume."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from speechbrain.utils.distributed import main_process_only
from speechbrain.utils.train_logger import TrainLogger
from torch.utils.tensorboard import SummaryWriter

from mtda_sb.utils.files import write_text

Stats = Mapping[str, Any]


def stats_of(entry: Stats) -> dict[str, Any]:
    """An entry of the Brain's history as the arguments of any train logger's `log_stats`."""
    valid = {f"{model}/{key}": value for model, values in entry["valid"].items() for key, value in values.items()}
    meta = {"epoch": entry["epoch"], "step": entry["step"]}
    return {"stats_meta": meta, "train_stats": {"loss": entry["train_loss"]}, "valid_stats": valid or None}


def describe(
    stats_meta: Stats,
    train_stats: Stats | None = None,
    valid_stats: Stats | None = None,
    test_stats: Stats | None = None,
) -> str:
    """One line. A key such as `student/loss` stands in the group of its model."""

    def pair(key: str, value: Any) -> str:
        return f"{key} {value:.4f}" if isinstance(value, float) else f"{key} {value}"

    groups = {"": [pair(key, value) for key, value in stats_meta.items()]}
    groups[""] += [pair(f"train {key}", value) for key, value in (train_stats or {}).items()]
    for stage, stats in (("valid", valid_stats), ("test", test_stats)):
        for key, value in (stats or {}).items():
            model, _, name = key.partition("/")
            groups.setdefault(f"{model if name else stage}: ", []).append(pair(name or key, value))
    return " | ".join(title + ", ".join(pairs) for title, pairs in groups.items())


class TrainingLog(TrainLogger):
    """SpeechBrain's loggers repeat an epoch that a killed run had logged, and TensorBoard's starts again from step 0.

    The Brain calls `resume`, `log_step` and `close` on any logger that has them.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self._writer: SummaryWriter | None = None
        self._lines: list[str] | None = None

    @main_process_only
    def resume(self, step: int, history: Sequence[Stats]) -> None:
        """Drop what was logged after the checkpoint at `step`."""
        self._writer = SummaryWriter(self.folder / "tensorboard", purge_step=step + 1 if step else None)
        self._lines = [describe(**stats_of(entry)) for entry in history]
        self._write()

    @main_process_only
    def log_step(self, step: int, loss: float, lr: float) -> None:
        if self._writer is not None:
            self._writer.add_scalar("train/loss", loss, step)
            self._writer.add_scalar("train/lr", lr, step)

    @main_process_only
    def log_stats(
        self,
        stats_meta: Stats,
        train_stats: Stats | None = None,
        valid_stats: Stats | None = None,
        test_stats: Stats | None = None,
        verbose: bool = False,
    ) -> None:
        if self._lines is None:
            path = self.folder / "train_log.txt"
            self._lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        self._lines.append(describe(stats_meta, train_stats, valid_stats, test_stats))
        self._write()
        if self._writer is not None:
            for key, value in (valid_stats or {}).items():
                self._writer.add_scalar(f"valid_{key}", value, stats_meta.get("step"))
            self._writer.flush()

    def _write(self) -> None:
        write_text(self.folder / "train_log.txt", "".join(f"{line}\n" for line in self._lines or ()))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
