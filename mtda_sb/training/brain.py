"""The mean-teacher Brain."""

import json
import logging
import math
import random
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import speechbrain as sb
import torch
from speechbrain.utils.checkpoints import mark_as_loader, mark_as_saver, register_checkpoint_hooks
from speechbrain.utils.distributed import run_on_main
from torch import Tensor, nn
from torch.utils.data import DataLoader

from mtda_sb.config import run_options
from mtda_sb.data.batches import Drawing, QuotaSampler, window_loader
from mtda_sb.data.windows import Batch, WindowDataset
from mtda_sb.decoding.decoder import Decoder
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.evaluation.metrics import Scores
from mtda_sb.inference.saving import save_detector
from mtda_sb.nnet.head import Prediction
from mtda_sb.nnet.model import DualBranchSED, Features
from mtda_sb.training.checkpoints import CheckpointPolicy, ranking_key
from mtda_sb.training.logs import describe, stats_of
from mtda_sb.training.losses import MaskedLosses, Targets, elementwise
from mtda_sb.training.memory import choose_micro_batch_size, memory_is_short
from mtda_sb.training.optimisation import GuardedOptimiser, PendingStep
from mtda_sb.training.preparation import BatchPreparer, PreparedBatch, micro_batches
from mtda_sb.training.processes import in_any_process, share_statistics
from mtda_sb.training.schedules import parameter_groups
from mtda_sb.training.settings import Augmentation, StepSettings
from mtda_sb.training.teacher import MovingAverage, make_teacher
from mtda_sb.training.token_cache import TokenCache
from mtda_sb.training.validation import DetectionStats, EvaluationBatch, EvaluationLoader
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import read_json
from mtda_sb.utils.signals import StopSignals
from mtda_sb.utils.weights import running_statistics

logger = logging.getLogger(__name__)
Outputs = tuple[Prediction, Targets | None]  # the student's, and the teacher's
SAVED = ("batches_seen", "optimizer_step", "avg_train_loss", "training_seconds", "history")


def _with_mel(features: Features, augmentation: Augmentation | None) -> Features:
    if augmentation is None or features.mel is None:
        return features
    return replace(features, mel=augmentation(features.mel))


@register_checkpoint_hooks
class MeanTeacherBrain(sb.Brain):
    """Trains `modules["model"]`, a `DualBranchSED`, as the student of its own moving average.

    It reads `StepSettings`' keys and `train_logger` from `hparams`. docs/extending.md shows it in a script.
    """

    def __init__(
        self,
        modules: Mapping[str, nn.Module],
        opt_class: Any = None,
        hparams: dict[str, Any] | None = None,
        run_opts: Any = None,
        checkpointer: Any = None,
    ) -> None:
        hparams = {"output_folder": ".", "train_logger": None} | (hparams or {})
        super().__init__(modules, opt_class, hparams, run_options.resolve(hparams, run_opts), checkpointer)
        self.settings = settings = StepSettings.pick(hparams)
        self.student: DualBranchSED = self.modules["model"]
        self.student.checkpoint_activations = settings.checkpoint_activations
        self.models = {"student": self.student}
        self.teacher = None
        if settings.ema_decay is not None:
            self.teacher = self.models["teacher"] = make_teacher(self.student)
            self._average = MovingAverage(self.teacher, self.student, settings.ema_decay, not settings.uses_teacher)
        self.cache = None
        if settings.encoder_cache:
            limit = settings.encoder_cache_gib * 2**30
            self.cache = TokenCache(Path(settings.encoder_cache).expanduser(), limit, self.student, self.precision)
        self.preparer = BatchPreparer(settings, self.student, self.cache, self.device)
        self.losses = MaskedLosses(*(elementwise(getattr(settings, slot), slot) for slot in MaskedLosses._fields))
        self.checkpoints = CheckpointPolicy(checkpointer, self.models, self.modules)
        self.micro_batch_size = settings.micro_batch_size
        self._has_checked_memory = False
        self.metrics: dict[str, DetectionStats] = {}  # by model, in the current or the last evaluation
        self.history: list[dict[str, Any]] = []
        self.best_scores: Mapping[str, Scores] | None = None  # on validation; None if from before a resume
        self.stage: sb.Stage | None = None
        self.steps_per_epoch, self.total_steps = settings.steps_per_epoch, 1
        self.batches_seen = 0  # unlike optimizer_step, it counts skipped and accumulated batches too
        self.training_seconds = self.waiting_seconds = 0.0  # the first includes the second, but not validation
        self._loaders: dict[sb.Stage, EvaluationLoader] = {}
        self._pending: PendingStep | None = None
        self._signals, self._in_batch, self._clock = StopSignals(), False, time.monotonic()
        self.set_training(True)

    # ---- What is computed

    def compute_forward(self, batch: PreparedBatch, stage: sb.Stage) -> Outputs:
        """The student's prediction, and the teacher's scores where they are needed."""
        training = stage == sb.Stage.TRAIN
        features = self.shared_features(batch, augment=training)
        if not training:
            teaching = stage == sb.Stage.VALID and self.teacher is not None
            targets = self.predict_targets(features, batch) if teaching else None
            return self.student(features, batch.class_mask, batch.frame_mask), targets
        targets = batch.targets
        if targets is None and batch.consistency_weight:
            targets = self.predict_targets(_with_mel(features, self.settings.filter_augment), batch)
        features = _with_mel(features, self.settings.filter_augment)  # the student draws its own
        return self.modules["model"](features, batch.class_mask, batch.frame_mask), targets

    def compute_objectives(self, predictions: Outputs, batch: PreparedBatch, stage: sb.Stage) -> Tensor:
        """The batch's share of the loss. Over the micro-batches of a batch, the shares add up."""
        parts = self.losses(*predictions, batch, batch.totals)
        supervised = parts["frames"] + self.settings.clip_weight * parts["clips"]
        consistency = parts.get("frame_consistency", 0) + parts.get("clip_consistency", 0)
        distilled = self.settings.distillation_weight * parts.get("distilled", 0)
        return supervised + batch.consistency_weight * consistency + distilled

    def shared_features(self, batch: PreparedBatch, augment: bool = False) -> Features:
        """All that student and teacher have in common, computed once."""
        features, settings = self.student.compute_features(batch.wav, batch.tokens), self.settings
        if augment:
            features = _with_mel(_with_mel(features, settings.mix_style), settings.spec_augment)
        if augment and settings.encoder_augment and features.encoder_input is not None:
            features = replace(features, encoder_input=settings.encoder_augment(features.encoder_input))
        return self.student.run_frozen(features)

    @torch.no_grad()
    def predict_targets(self, features: Features, batch: Batch) -> Targets:
        prediction = self.models["teacher"](features, batch.class_mask, batch.frame_mask)
        return Targets(prediction.frames, prediction.clips)

    def _predict_in_parts(self, batch: PreparedBatch) -> Targets:
        whole = Targets(torch.empty_like(batch.frames), torch.empty_like(batch.tags))
        for rows in self._micro_batches(batch):
            part = batch.part(rows)
            whole.frames[rows], whole.clips[rows] = self.predict_targets(self.shared_features(part), part)
        return whole

    # ---- One batch

    def prepare_batch(self, batch: Batch) -> PreparedBatch:
        ramp = self.settings.schedule.ramp(self.optimizer_step / self.total_steps)
        with self.training_ctx:
            return self.preparer.for_training(batch, ramp, self._predict_in_parts)

    def _micro_batches(self, batch: Batch) -> list[slice]:
        if isinstance(self.micro_batch_size, str):
            self.micro_batch_size = choose_micro_batch_size(self.student, self.device)
        if not self._has_checked_memory:
            windows = min(len(batch.wav), self.micro_batch_size or len(batch.wav))
            self.student.checkpoint_activations |= memory_is_short(self.student, self.device, windows)
            self._has_checked_memory = True
        return micro_batches(len(batch.wav), self.micro_batch_size)

    def fit_batch(self, batch: Batch) -> Tensor:
        """With several micro-batches, `on_fit_batch_end` gets the outputs of the last."""
        self.waiting_seconds += time.monotonic() - self._clock
        self._in_batch = True
        should_step, accumulated = self._begin_batch()
        self.on_fit_batch_start(batch, should_step)
        prepared, parts = self.prepare_batch(batch), self._micro_batches(batch)
        loss = torch.zeros((), device=self.device)
        for rows in parts:
            with self.no_sync(not should_step or rows is not parts[-1]):
                part = prepared.part(rows)
                with self.training_ctx:
                    outputs = self.compute_forward(part, sb.Stage.TRAIN)
                    share = self.compute_objectives(outputs, part, sb.Stage.TRAIN)
                self.scaler.scale(share / accumulated).backward()
            loss += share.detach()
        assert self._pending is not None
        self._pending.loss += loss
        if should_step:
            self.optimizers_step()
        self.batches_seen += 1
        self._in_batch = False
        self.on_fit_batch_end(batch, outputs, loss, should_step)
        self.training_seconds += time.monotonic() - self._clock
        return loss.cpu()

    def _begin_batch(self) -> tuple[bool, int]:
        """Whether this batch ends an optimiser step, and how many batches that step has. An epoch's end ends one."""
        # The random state is a function of the seed and the position, so a resumed run draws the same numbers.
        entropy = [self.settings.seed, self.batches_seen, getattr(self, "rank", 0)]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        for set_seed in (torch.manual_seed, random.seed, np.random.seed):
            set_seed(seed)
        if self.settings.freeze_batch_norm or not all(model.training for model in self.models.values()):
            self.set_training(True)  # Brain knows only the student, and thaws its BatchNorm
        if self._pending is None:
            statistics = [buffer for model in self.models.values() for buffer in running_statistics(model)]
            self._pending = PendingStep(statistics, self.batches_seen, self.avg_train_loss)
        left_in_epoch = self.steps_per_epoch - self._pending.batches_before % self.steps_per_epoch
        accumulated = min(self.grad_accumulation_factor, left_in_epoch)
        return self.batches_seen + 1 - self._pending.batches_before == accumulated, accumulated

    def optimizers_step(self) -> None:
        """Step the optimiser, the schedule and the teacher, unless the loss or a gradient is not finite."""
        assert self._pending is not None
        pending, self._pending = self._pending, None
        rate = self.settings.schedule.rate(self.optimizer_step / self.total_steps)
        if not self._guard.step(torch.as_tensor(pending.loss), rate):
            pending.restore_statistics()
            return
        self.optimizer_step += 1
        if self.teacher is not None:
            self._average.update(self.optimizer_step)

    def on_fit_batch_end(self, batch: Batch, outputs: Outputs, loss: Tensor, should_step: bool) -> None:
        if hasattr(self.hparams.train_logger, "log_step"):
            self.hparams.train_logger.log_step(self.batches_seen, float(loss), self._guard.rate_of(self.student.head))

    @torch.no_grad()
    def evaluate_batch(self, batch: EvaluationBatch, stage: sb.Stage) -> Tensor:
        """Score a batch of windows, and hand the recordings that it completes to `metrics`."""
        if self._signals and not self.distributed_launch:
            self._stop()
        with self.evaluation_ctx:
            prepared = self.preparer.for_evaluation(
                batch, stage == sb.Stage.VALID and self.precision == self.eval_precision
            )
            predictions = self.compute_forward(prepared, stage)
            loss = self.compute_objectives(predictions, prepared, stage)
        side_by_side = torch.cat([each.frames for each in predictions[: len(self.metrics)] if each is not None], -1)
        for key, scores in self._loaders[stage].stitch(batch, side_by_side).items():
            for stats, values in zip(self.metrics.values(), np.hsplit(scores.values, len(self.metrics)), strict=True):
                stats.append([key], [FrameScores(values, scores.edges)])
        return loss.detach().cpu()

    # ---- Stages

    def on_stage_start(self, stage: sb.Stage, epoch: int | None = None) -> None:
        self.stage, self._clock = stage, time.monotonic()
        if stage != sb.Stage.TRAIN:
            self.set_training(False)
            names = list(self.models) if stage == sb.Stage.VALID else ["student"]
            for name in names:
                share_statistics(self.models[name])
            self.metrics = {name: DetectionStats(self._loaders[stage].held_out) for name in names}

    def on_stage_end(self, stage: sb.Stage, stage_loss: float, epoch: int | None = None) -> None:
        if stage == sb.Stage.TRAIN:
            self.train_loss = stage_loss
            if sb.Stage.VALID not in self._loaders:
                self._end_epoch(epoch, {})
        elif stage == sb.Stage.VALID:
            self._end_epoch(epoch, {name: stats.summarize() for name, stats in self.metrics.items()})
        else:
            self._log(stats_meta={"step": self.batches_seen}, test_stats=self.metrics["student"].summarize())
        self.stage = None

    def _end_epoch(self, epoch: int | None, valid: Mapping[str, Mapping[str, float]]) -> None:
        """Validation picks the student or the teacher, and the checkpoint notes which."""
        meta: dict[str, Any] = {}
        if valid:
            name = max(valid, key=lambda name: ranking_key(valid[name]))
            earlier = [ranking_key(each) for entry in self.history for each in entry["valid"].values()]
            if all(ranking_key(valid[name]) >= each for each in earlier) and not self.debug:
                self.best_scores = self.metrics[name].by_source
            meta = {"model": name, "epoch": epoch, **valid[name]}
            if hasattr(self.epoch_counter, "update_metric"):  # SpeechBrain's counter that stops early
                self.epoch_counter.update_metric(meta["objective"])
        self.history.append({"epoch": epoch, "step": self.batches_seen, "train_loss": self.train_loss, "valid": valid})
        self.avg_train_loss, self.stage = 0.0, None
        self.checkpoints.save(self.batches_seen, meta, end_of_epoch=True)
        self._log(**stats_of(self.history[-1]))
        if in_any_process([bool(self._signals)], self.device)[0]:
            raise self._signals.interruption()

    def _log(self, **stats: Any) -> None:
        logger.info(describe(**stats))
        if self.hparams.train_logger is not None:
            self.hparams.train_logger.log_stats(**stats)

    def set_training(self, mode: bool) -> None:
        """The teacher runs in training mode too, and so keeps BatchNorm statistics of its own."""
        for model in self.models.values():
            model.train(mode)
            for module in model.modules() if self.settings.freeze_batch_norm else ():
                if hasattr(module, "running_mean"):
                    module.eval()

    # ---- Fitting and testing

    def make_dataloader(self, dataset: Any, stage: sb.Stage, ckpt_prefix: str | None = None, **options: Any) -> Any:
        """For training, a `WindowDataset` and fields of `Drawing`. Otherwise a `HeldOut`, and perhaps `batch_size`."""
        wanted = WindowDataset if stage == sb.Stage.TRAIN else HeldOut
        if not isinstance(dataset, wanted):
            raise UserError(f"The {stage.name} data must be a {wanted.__name__}, not a {type(dataset).__name__}.")
        if isinstance(dataset, HeldOut):
            self._loaders[stage] = loader = EvaluationLoader(
                dataset, self.student, self.device, options.get("batch_size")
            )
            if hasattr(self, "train_set"):
                loader.dataset.take_items_of(self.train_set)
            return loader
        drawing = {name: getattr(self.settings, name) for name in Drawing.names() if hasattr(self.settings, name)}
        drawing |= {
            "use_unlabelled": self.settings.uses_teacher or bool(dataset.distilled),
            "on_grid": bool(self.cache),
        }
        if options.pop("shuffle", True) is not True or options.keys() - set(Drawing.names()):
            raise UserError(
                f"Training windows are always shuffled, and their loader takes {', '.join(Drawing.names())}."
            )
        return window_loader(dataset, Drawing(**drawing | options))

    def fit(
        self,
        epoch_counter: Any,
        train_set: WindowDataset | DataLoader,
        valid_set: HeldOut | None = None,
        progressbar: bool | None = None,
        train_loader_kwargs: Mapping[str, Any] | None = None,
        valid_loader_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        """`train_set` may also be a loader from `training_batches`. With a checkpointer, this continues a run."""
        if not isinstance(train_set, DataLoader):
            train_set = self.make_dataloader(train_set, sb.Stage.TRAIN, **train_loader_kwargs or {})
        if not isinstance(train_set.batch_sampler, QuotaSampler):
            raise UserError("Pass a WindowDataset, or a loader from training_batches.")
        self.train_set: Any = train_set.dataset
        self.sampler, self.epoch_counter = train_set.batch_sampler, epoch_counter
        self._loaders.pop(sb.Stage.VALID, None)
        self._plan_steps()
        with self._signals.noted():
            try:
                super().fit(epoch_counter, train_set, valid_set, progressbar, {}, dict(valid_loader_kwargs or {}))
            except Exception:
                self._save_after_a_failure()
                raise
            finally:
                getattr(self.hparams.train_logger, "close", lambda: None)()
                if writer := getattr(self.hparams.train_logger, "writer", None):  # SpeechBrain's TensorboardLogger
                    writer.flush()

    def _plan_steps(self) -> None:
        epochs, self.steps_per_epoch = self.epoch_counter.limit, len(self.sampler)
        if self.debug:
            epochs, self.steps_per_epoch = min(epochs, self.debug_epochs), min(self.steps_per_epoch, self.debug_batches)
        if self.profile_training and self.profile_warmup + self.profile_steps > self.steps_per_epoch:
            raise UserError("profile_warmup and profile_steps must fit into one epoch. Lower them.")
        steps = epochs * math.ceil(self.steps_per_epoch / self.grad_accumulation_factor)
        self.total_steps = min(steps, self.optimizer_step_limit or steps)
        self.sampler.numbers = lambda: range(self.batches_seen, self.epoch_counter.current * self.steps_per_epoch)

    def on_fit_start(self) -> None:
        self._compile()
        self._wrap_distributed()
        self.init_optimizers()
        if self.checkpoints.resume(self.epoch_counter):
            logger.info(
                "Continuing from step %d of %d.", self.batches_seen, self.epoch_counter.limit * self.steps_per_epoch
            )
        self.step = max(self.batches_seen - self.epoch_counter.current * self.steps_per_epoch, 0)
        if self._optimizer_step_limit_exceeded and not self.step:
            self.epoch_counter.current = self.epoch_counter.limit
        if hasattr(self.hparams.train_logger, "resume"):
            self.hparams.train_logger.resume(self.batches_seen, self.history)

    def init_optimizers(self) -> None:
        settings = self.settings
        rates = {"cnn": settings.cnn_lr, "adapters": settings.adapter_lr, "encoder": settings.encoder_lr}
        others = [module for name, module in self.modules.items() if name != "model"]
        groups = parameter_groups(self.student, rates, settings.layer_decay, others, self.remove_vector_weight_decay)
        self.optimizer = self.opt_class(groups)
        self.optimizers_dict = {"opt_class": self.optimizer}
        self._guard = GuardedOptimiser(self.optimizer, self.scaler, self.max_grad_norm, self.nonfinite_patience)
        if self.checkpointer is not None:
            self.checkpointer.add_recoverable("optimizer", self.optimizer)

    def _wrap_distributed(self) -> None:
        if not self.distributed_launch or self.device_type != "cpu":
            return super()._wrap_distributed()
        for name, module in self.modules.items():  # SyncBatchNorm has no CPU kernel
            if any(weight.requires_grad for weight in module.parameters()):
                wrapped = nn.parallel.DistributedDataParallel(
                    module, find_unused_parameters=self.find_unused_parameters
                )
                self.modules[name] = wrapped

    def on_evaluate_start(self, max_key: str | None = None, min_key: str | None = None) -> None:
        self.checkpoints.load_best(max_key, min_key)

    def evaluate(
        self,
        test_set: HeldOut,
        max_key: str | None = None,
        min_key: str | None = None,
        progressbar: bool | None = None,
        test_loader_kwargs: Mapping[str, Any] | None = None,
        decoder: Decoder | None = None,
    ) -> dict[str, Any]:
        """Every metric for the best checkpoint, by source. The default decoder is the adaptive median, at 0.5."""
        self.step = 0
        super().evaluate(test_set, max_key, min_key, progressbar, dict(test_loader_kwargs or {}))
        return test_set.measure(self.metrics["student"].by_source, decoder or test_set.default_decoder)

    def save_model(self, folder: str | Path, valid_set: HeldOut, decoder: str = "auto") -> Decoder:
        """Write the best checkpoint as a folder that `detect` opens. Returns the decoder that validation chose."""
        self.checkpoints.load_best()
        return run_on_main(save_detector, [Path(folder).expanduser(), self.student, valid_set, decoder])

    # ---- Saving and stopping within an epoch

    def _should_save_intra_epoch_ckpt(self, last_ckpt_time: float, steps_since_ckpt: int) -> bool:
        """Brain asks after every batch, once the running loss is up to date."""
        due = 0 < self.ckpt_interval_minutes * 60 < time.time() - last_ckpt_time
        due = due or 0 < self.ckpt_interval_steps <= steps_since_ckpt
        stop, due = in_any_process([bool(self._signals), due], self.device)
        if stop:
            self._stop()
        self._clock = time.monotonic()
        return due and self._pending is None

    def _save_intra_epoch_ckpt(self) -> None:
        if self._pending is not None:  # a checkpoint holds no gradients, so those batches will be repeated
            self._pending.restore_statistics()
            self.batches_seen, self.avg_train_loss = self._pending.batches_before, self._pending.average_loss_before
        if self.stage == sb.Stage.VALID:
            self.avg_train_loss = self.train_loss
        self.checkpoints.save(self.batches_seen, {}, end_of_epoch=False)
        self._clock = time.monotonic()

    def _stop(self) -> None:
        self._save_intra_epoch_ckpt()
        raise self._signals.interruption() from None

    def _save_after_a_failure(self) -> None:
        if self.distributed_launch or self._in_batch:
            return
        if self._signals:  # the same signal has ended the loader's workers
            self._stop()
        if self.stage == sb.Stage.VALID:  # the epoch's training is kept, and a rerun begins with its validation
            self._save_intra_epoch_ckpt()

    @mark_as_saver
    def _save(self, path: Path) -> None:
        state = {name: getattr(self, name) for name in (*SAVED, "micro_batch_size")}
        state["failures_in_a_row"] = self._guard.failures_in_a_row
        Path(path).write_text(json.dumps(state), encoding="utf-8")

    @mark_as_loader
    def _recover(self, path: Path, end_of_epoch: bool) -> None:
        state = read_json(path)
        for name in SAVED:
            setattr(self, name, state[name])
        if hasattr(self, "_guard"):
            self._guard.failures_in_a_row = state["failures_in_a_row"]
        if self.micro_batch_size == "auto":  # BatchNorm sees the parts, so a run keeps the size that it began with
            self.micro_batch_size = state.get("micro_batch_size", "auto")
