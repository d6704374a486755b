"""The mean-teacher Brain: epochs, validation, checkpoints and stopping."""

import json
import logging
import signal
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import speechbrain as sb
import torch
from speechbrain.utils.checkpoints import Checkpoint, mark_as_loader, mark_as_saver, register_checkpoint_hooks
from speechbrain.utils.distributed import if_main_process, run_on_main
from speechbrain.utils.epoch_loop import EpochCounter
from torch import Tensor
from torch.utils.data import DataLoader

from mtda_sb.data.batches import QuotaSampler
from mtda_sb.data.windows import Batch
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.evaluation.metrics import Scores
from mtda_sb.inference.pipeline import Pipeline
from mtda_sb.migrations import FORMAT_VERSION, check_version
from mtda_sb.training import checkpoints
from mtda_sb.training.logs import TrainingLog
from mtda_sb.training.processes import Interrupted, in_any_process, noting_signals, score_sources, share_statistics
from mtda_sb.training.step import MeanTeacherStep
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import read_json
from mtda_sb.utils.weights import frozen_weights, weights_hash

logger = logging.getLogger(__name__)
SAVED = ("batches_seen", "optimizer_step", "avg_train_loss", "failures_in_a_row", "training_seconds", "history")


@register_checkpoint_hooks
class MeanTeacherBrain(MeanTeacherStep):
    """Trains a `DualBranchSED`. docs/extending.md shows it in a script of your own.

    Validation and the test run whole recordings through the pipeline that `detect` uses.
    """

    def __init__(self, *arguments: Any, log: TrainingLog | None = None, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.log = log
        self.history: list[dict[str, Any]] = []
        self.training_seconds = 0.0  # in steps and in waiting for data; validation is not counted
        self.waiting_seconds = 0.0
        self.best_scores: Mapping[str, Scores] | None = None  # on validation; None if from before a resume
        self._signals: list[int] = []
        self._entering = self._in_step = self.validating = False

    def fit(self, epoch_counter: EpochCounter, train_set: DataLoader, valid_set: HeldOut | None = None) -> None:
        """`train_set` comes from `training_batches`. With a checkpointer, this continues where it stopped."""
        assert isinstance(train_set.batch_sampler, QuotaSampler), "make the loader with training_batches"
        self.sampler, self.valid_set, self.epoch_counter = train_set.batch_sampler, valid_set, epoch_counter
        self.total_steps = epoch_counter.limit * len(self.sampler)
        with noting_signals(self._signals):
            try:
                super().fit(epoch_counter, train_set)
            except Exception:
                if self._signals and not self._in_step and not self.distributed_launch:
                    self._stop()  # the same signal has ended the loader's workers
                raise

    def on_fit_start(self) -> None:
        self._wrap_distributed()
        self.init_optimizers()
        if self.checkpointer is not None:
            self.frozen_hash = weights_hash(frozen_weights(self.student))
            self.checkpointer.add_recoverables({n: checkpoints.ChangingWeights(m) for n, m in self.models.items()})
            self.checkpointer.add_recoverable("counter", self.epoch_counter)
            if (checkpoint := checkpoints.latest(self.checkpointer)) is not None:
                self._check_fits(checkpoint)
                self.checkpointer.load_checkpoint(checkpoint)
                logger.info("Continuing from step %d of %d.", self.batches_seen, self.total_steps)
        if self.log is not None:
            self.log.start(self.batches_seen, self.history)
        self._last_saved = time.monotonic()

    def _check_fits(self, checkpoint: Checkpoint) -> None:
        check_version(checkpoint.meta["format_version"], checkpoint.path)
        if checkpoint.meta["frozen_weights"] != self.frozen_hash:
            raise UserError(
                f"{checkpoint.path} was trained on other frozen weights. Pass the same pretrained checkpoint "
                "as before, or choose another output folder."
            )

    def on_stage_start(self, stage: sb.Stage, epoch: int | None = None) -> None:
        assert epoch is not None
        self.sampler.numbers = range(self.batches_seen, epoch * len(self.sampler))
        self.step = len(self.sampler) - len(self.sampler.numbers)
        self._entering = True
        self._clock = time.monotonic()

    def fit_batch(self, batch: Batch) -> Tensor:
        if self._entering:  # Brain has just called train() on the student, which also undoes frozen BatchNorm
            self.set_training(True)
        self._entering, self._in_step = False, True
        self.waiting_seconds += time.monotonic() - self._clock
        loss = super().fit_batch(batch)
        self._in_step = False
        self.training_seconds += time.monotonic() - self._clock
        if self.log is not None:
            self.log.step(self.batches_seen, float(loss), self.head_group["lr"])
        return loss

    def _should_save_intra_epoch_ckpt(self, last_ckpt_time: float, steps_since_ckpt: int) -> bool:
        """Brain asks after every step, once the running loss is up to date. Saving and stopping happen here."""
        due = 0 < self.ckpt_interval_minutes * 60 < time.monotonic() - self._last_saved
        due = due or 0 < self.ckpt_interval_steps <= steps_since_ckpt
        stop, due = in_any_process([bool(self._signals), due], self.device)
        if stop:
            self._stop()
        self._clock = time.monotonic()
        return due

    def _save_intra_epoch_ckpt(self) -> None:
        self._checkpoint({}, end_of_epoch=False)
        self._clock = time.monotonic()

    def _stop(self) -> None:
        self._checkpoint({}, end_of_epoch=False)
        raise Interrupted(self._signals[0] if self._signals else signal.SIGTERM) from None

    def _checkpoint(self, meta: Mapping[str, Any], end_of_epoch: bool) -> None:
        def save() -> None:
            own = {
                "format_version": FORMAT_VERSION,
                "batches": self.batches_seen,
                "frozen_weights": self.frozen_hash,
            }
            name = f"step-{self.batches_seen:08d}" + ("" if end_of_epoch else "-within-epoch")
            self.checkpointer.save_checkpoint(own | dict(meta), end_of_epoch, name)
            checkpoints.prune(self.checkpointer)

        if self.checkpointer is not None:
            run_on_main(save)
        self._last_saved = time.monotonic()

    def on_stage_end(self, stage: sb.Stage, stage_loss: float, epoch: int | None = None) -> None:
        scores, valid = {}, {}
        if self.valid_set is not None:
            self.validating = True
            try:
                scores = self._score(self.valid_set)
                valid = {name: self.valid_set.validate(own) for name, own in scores.items()}
            except Exception:  # the epoch's training is kept, and a rerun begins with its validation
                if not self.distributed_launch:
                    self.avg_train_loss = stage_loss
                    self._checkpoint({}, end_of_epoch=False)
                raise
            self.validating = False
        earlier = [checkpoints.ranking_key(each) for entry in self.history for each in entry["valid"].values()]
        self.history.append({"epoch": epoch, "step": self.batches_seen, "train_loss": stage_loss, "valid": valid})
        meta = {}
        if valid:
            name = max(valid, key=lambda name: checkpoints.ranking_key(valid[name]))
            if all(checkpoints.ranking_key(valid[name]) >= each for each in earlier):
                self.best_scores = scores[name]
            meta = {"model": name, "epoch": epoch, "objective": valid[name]["objective"], "loss": valid[name]["loss"]}
        self.avg_train_loss = 0.0
        self._checkpoint(meta, end_of_epoch=True)
        if self.log is not None and if_main_process():
            self.log.epoch(self.history)
        if in_any_process([bool(self._signals)], self.device)[0]:
            raise Interrupted(self._signals[0] if self._signals else signal.SIGTERM)

    def _score(self, held_out: HeldOut) -> dict[str, Mapping[str, Scores]]:
        """Student and teacher are scored in one pass, side by side, so that they share the frozen work."""

        def both(wav: Tensor) -> Tensor:
            if self._signals and not self.distributed_launch:
                self._stop()
            with self.evaluation_ctx:
                heard = self.compute_features(
                    wav, self.cache.tokens(wav) if self.cache and self.precision == "fp32" else None
                )
                return torch.cat([model(heard).frames for model in self.models.values()], -1)

        self.set_training(False)
        for model in self.models.values():
            share_statistics(model)
        scores = score_sources(Pipeline(both, self.student, self.device), held_out.recordings)
        count = self.student.class_count
        return {
            name: {
                source: {n: FrameScores(s.values[:, k * count : (k + 1) * count], s.edges) for n, s in own.items()}
                for source, own in scores.items()
            }
            for k, name in enumerate(self.models)
        }

    def load_best(self) -> dict[str, Any]:
        """Put the weights that validation chose, the student's or the teacher's, into the student."""
        checkpoint = None if self.checkpointer is None else checkpoints.best(self.checkpointer)
        if checkpoint is None:
            return {}
        checkpoints.ChangingWeights(self.student).load(checkpoint.paramfiles[checkpoint.meta["model"]])
        return {key: checkpoint.meta[key] for key in ("model", "epoch", "objective", "loss")}

    def evaluate(self, test_set: HeldOut) -> dict[str, Any]:
        """Every metric for the best checkpoint, after the adaptive median filter, with thresholds of 0.5."""
        self.load_best()
        self.set_training(False)
        pipeline = Pipeline(lambda wav: self.student(wav).frames, self.student, self.device)
        return test_set.measure(score_sources(pipeline, test_set.recordings), test_set.default_decoder)

    @mark_as_saver
    def _save(self, path: Path) -> None:
        Path(path).write_text(json.dumps({name: getattr(self, name) for name in SAVED}), encoding="utf-8")

    @mark_as_loader
    def _recover(self, path: Path, end_of_epoch: bool) -> None:
        state = read_json(path)
        for name in SAVED:
            setattr(self, name, state[name])
