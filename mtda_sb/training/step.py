"""The Brain's part for one optimiser step of a mean teacher."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import speechbrain as sb
import torch
from torch import Tensor, nn

from mtda_sb.data.windows import Batch
from mtda_sb.nnet.head import Prediction
from mtda_sb.nnet.model import DualBranchSED, Features
from mtda_sb.training.augment import Mixup
from mtda_sb.training.losses import Targets, loss_totals, losses
from mtda_sb.training.processes import in_any_process
from mtda_sb.training.schedules import parameter_groups
from mtda_sb.training.settings import Augmentation, StepSettings
from mtda_sb.training.teacher import MovingAverage, make_teacher
from mtda_sb.training.token_cache import TokenCache
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.weights import running_statistics

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lesson:
    """A batch after mixup, or a micro-batch of it."""

    batch: Batch
    totals: dict[str, Tensor]  # of the whole batch
    consistency_weight: float
    tokens: dict[int, Tensor]  # from the encoder cache
    targets: Targets | None  # set in a step of interpolation consistency

    def part(self, rows: slice) -> "Lesson":
        targets = self.targets and Targets(self.targets.frames[rows], self.targets.clips[rows])
        tokens = {depth: values[rows] for depth, values in self.tokens.items()}
        return replace(self, batch=self.batch.part(rows), tokens=tokens, targets=targets)


def _augmented(heard: Features, augmentation: Augmentation | None) -> Features:
    return heard if augmentation is None or heard.mel is None else replace(heard, mel=augmentation(heard.mel))


class MeanTeacherStep(sb.Brain):
    """`fit_batch` takes a whole batch and makes one optimiser step. `modules["model"]` is the student."""

    def __init__(
        self,
        modules: dict[str, nn.Module],
        opt_class: Any,
        hparams: dict[str, Any] | None = None,
        run_opts: Any = None,
        checkpointer: Any = None,
    ) -> None:
        super().__init__(modules, opt_class, hparams or {}, run_opts, checkpointer)
        self.settings = settings = StepSettings.pick(hparams or {})
        self.student: DualBranchSED = self.modules["model"]
        self.student.checkpoint_activations = settings.checkpoint_activations
        self.teacher, self._average = None, None
        if settings.ema_decay is not None:
            self.teacher = make_teacher(self.student)
            idle = not (settings.consistency_weight or settings.interpolation_share)
            self._average = MovingAverage(self.teacher, self.student, settings.ema_decay, statistics=idle)
        self.models = {name: model for name, model in (("student", self.student), ("teacher", self.teacher)) if model}
        self._statistics = [buffer for model in self.models.values() for buffer in running_statistics(model)]
        self.cache = None
        if settings.encoder_cache:
            limit = settings.encoder_cache_gib * 2**30
            self.cache = TokenCache(Path(settings.encoder_cache).expanduser(), limit, self.student, self.precision)
        self.total_steps = 1
        self.batches_seen = 0  # unlike optimizer_step, it counts skipped steps too
        self.failures_in_a_row = 0
        self.set_training(True)

    def init_optimizers(self) -> None:
        settings = self.settings
        rates = {"cnn": settings.cnn_lr, "adapters": settings.adapter_lr, "encoder": settings.encoder_lr}
        self.optimizer = self.opt_class(parameter_groups(self.student, rates, settings.layer_decay))
        for group in self.optimizer.param_groups:
            group["peak_lr"] = group["lr"] * group.pop("scale")
        self.optimizers_dict = {"opt_class": self.optimizer}
        if self.checkpointer is not None:
            self.checkpointer.add_recoverable("optimizer", self.optimizer)

    @property
    def head_group(self) -> dict[str, Any]:
        """The optimiser's group that has the recipe's `lr`."""
        weight = next(weight for weight in self.student.head.parameters() if weight.requires_grad)
        return next(group for group in self.optimizer.param_groups if any(each is weight for each in group["params"]))

    def _wrap_distributed(self) -> None:
        if self.distributed_launch and self.device_type == "cpu":  # SyncBatchNorm has no CPU kernel
            self.modules["model"] = nn.parallel.DistributedDataParallel(self.student)
        else:
            super()._wrap_distributed()

    def set_training(self, mode: bool) -> None:
        """The teacher runs in training mode too, and so keeps BatchNorm statistics of its own."""
        for model in self.models.values():
            model.train(mode)
            for module in model.modules() if self.settings.freeze_batch_norm else ():
                if hasattr(module, "running_mean"):
                    module.eval()

    def compute_features(self, wav: Tensor, tokens: dict[int, Tensor] | None = None, augment: bool = False) -> Features:
        """All that student and teacher have in common, computed once."""
        heard, settings = self.student.compute_features(wav, tokens), self.settings
        if augment:
            heard = _augmented(_augmented(heard, settings.mix_style), settings.spec_augment)
        if augment and settings.encoder_augment and heard.encoder_input is not None:
            heard = replace(heard, encoder_input=settings.encoder_augment(heard.encoder_input))
        return self.student.run_frozen(heard)

    @torch.no_grad()
    def _teach(self, heard: Features, batch: Batch) -> Targets:
        assert self.teacher is not None
        prediction = self.teacher(heard, batch.class_mask, batch.frame_mask)
        return Targets(prediction.frames, prediction.clips)

    def compute_forward(self, lesson: Lesson, stage: sb.Stage) -> tuple[Prediction, Targets | None]:
        batch, targets = lesson.batch, lesson.targets
        heard = self.compute_features(batch.wav, lesson.tokens, augment=True)
        if targets is None and lesson.consistency_weight:
            targets = self._teach(_augmented(heard, self.settings.filter_augment), batch)
        heard = _augmented(heard, self.settings.filter_augment)  # the student draws its own
        return self.modules["model"](heard, batch.class_mask, batch.frame_mask), targets

    def compute_objectives(
        self, predictions: tuple[Prediction, Targets | None], lesson: Lesson, stage: sb.Stage
    ) -> Tensor:
        parts = losses(*predictions, lesson.batch, lesson.totals)
        consistency = parts.get("frame_consistency", 0) + parts.get("clip_consistency", 0)
        supervised = parts["frames"] + self.settings.clip_weight * parts["clips"]
        distilled = self.settings.distillation_weight * parts.get("distilled", 0)
        return supervised + lesson.consistency_weight * consistency + distilled

    def _micro_batches(self, size: int) -> list[slice]:
        """Every n-th row, so that each micro-batch, and BatchNorm with it, sees all sources."""
        count = math.ceil(size / (self.settings.micro_batch_size or size))
        return [slice(first, None, count) for first in range(count)]

    def _prepare(self, batch: Batch) -> Lesson:
        settings, targets, mix = self.settings, None, None
        batch = settings.time_shift(batch) if settings.time_shift else batch
        tokens = self.cache.tokens(batch.wav) if self.cache else {}
        weight = settings.consistency_weight
        if torch.rand(()) < settings.interpolation_share:  # the target is the mix of the teacher's unmixed scores
            mix, weight = (settings.mixup or Mixup()).draw(batch, unlabelled=True), settings.interpolation_weight
            unmixed = Targets(torch.empty_like(batch.frames), torch.empty_like(batch.tags))
            for rows in self._micro_batches(len(batch.wav)):
                heard = self.compute_features(
                    batch.wav[rows], {depth: values[rows] for depth, values in tokens.items()}
                )
                unmixed.frames[rows], unmixed.clips[rows] = self._teach(heard, batch.part(rows))
            targets = Targets(mix(unmixed.frames), mix(unmixed.clips))
        elif settings.mixup and torch.rand(()) < settings.mixup.probability:
            mix = settings.mixup.draw(batch)
        if mix is not None:
            batch, tokens = mix.batch(batch), {depth: mix(values) for depth, values in tokens.items()}
        weight *= settings.schedule.ramp(self.optimizer_step / self.total_steps)
        return Lesson(batch, loss_totals(batch), weight, tokens, targets)

    def fit_batch(self, batch: Batch) -> Tensor:
        # The random state is a function of the seed and the step, so a resumed run draws the same numbers.
        entropy = [self.settings.seed, self.batches_seen, getattr(self, "rank", 0)]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        before = [buffer.clone() for buffer in self._statistics]
        with self.training_ctx:
            lesson = self._prepare(batch.to(self.device))
        loss = torch.zeros((), device=self.device)
        parts = self._micro_batches(len(batch.wav))
        for rows in parts:
            with self.no_sync(rows is not parts[-1]):
                part = lesson.part(rows)
                with self.training_ctx:
                    share = self.compute_objectives(self.compute_forward(part, sb.Stage.TRAIN), part, sb.Stage.TRAIN)
                self.scaler.scale(share).backward()
                loss += share.detach()
        if not self._update(loss):
            for buffer, saved in zip(self._statistics, before, strict=True):
                buffer.copy_(saved)
        self.batches_seen += 1
        return loss.cpu()

    def _update(self, loss: Tensor) -> bool:
        """Step the optimiser, the schedule and the teacher, unless the loss or a gradient is not finite."""
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(
            [p for g in self.optimizer.param_groups for p in g["params"]], self.max_grad_norm
        )
        bad_loss, bad_gradient = in_any_process([not loss.isfinite(), not norm.isfinite()], self.device)
        good = not (bad_loss or bad_gradient)
        if good:
            rate = self.settings.schedule.rate(self.optimizer_step / self.total_steps)
            for group in self.optimizer.param_groups:
                group["lr"] = group["peak_lr"] * rate
            self.scaler.step(self.optimizer)
            self.optimizer_step += 1
            self.failures_in_a_row = 0
            if self._average is not None:
                self._average.update(self.optimizer_step)
        self.scaler.update()
        self.optimizer.zero_grad(set_to_none=True)
        if bad_loss or (bad_gradient and not self.scaler.is_enabled()):  # fp16's scaler overflows on purpose
            self.failures_in_a_row += 1
            logger.warning("Step %d was skipped: its loss or gradient is not finite.", self.batches_seen + 1)
            if self.failures_in_a_row > self.nonfinite_patience:
                raise UserError(
                    f"The loss was not finite in {self.failures_in_a_row} steps in a row. The checkpoints are "
                    "unharmed. Try --precision fp32, or a lower --lr in a new output folder."
                )
        return good
