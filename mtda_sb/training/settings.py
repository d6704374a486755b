"""The hyperparameters that the Brain reads. hparams/mtda.yaml explains each one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from mtda_sb.config.declarations import COUNT, NOT_NEGATIVE, POSITIVE, SHARE, Settings, setting, whole
from mtda_sb.training.augment import Mixup, TimeShift
from mtda_sb.training.losses import clip_cross_entropy, frame_cross_entropy
from mtda_sb.training.schedules import Schedule
from mtda_sb.utils.errors import UserError

Augmentation = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class StepSettings(Settings):
    """A user's own script may leave any of these out. The defaults are the paper's."""

    seed: int = setting(0, whole(0))
    batch_size: int = setting(60, COUNT)
    steps_per_epoch: int = setting(118, COUNT)
    rare_class_share: float = setting(0.5, SHARE)
    num_workers: int = setting(0, whole(0), free=True)

    schedule: Schedule = setting(factory=Schedule)
    cnn_lr: float | None = setting(None, NOT_NEGATIVE | None)
    adapter_lr: float | None = setting(1e-4, NOT_NEGATIVE | None)
    encoder_lr: float | None = setting(1e-5, NOT_NEGATIVE | None)
    layer_decay: float = setting(1.0, POSITIVE)

    frame_loss: Any = setting(factory=lambda: frame_cross_entropy)
    clip_loss: Any = setting(factory=lambda: clip_cross_entropy)
    clip_weight: float = setting(1.0, NOT_NEGATIVE)
    consistency_weight: float = setting(2.0, NOT_NEGATIVE)
    interpolation_share: float = setting(0.0, SHARE)
    interpolation_weight: float = setting(17.5, NOT_NEGATIVE)
    distillation_weight: float = setting(1.0, NOT_NEGATIVE)
    ema_decay: float | None = setting(0.999, SHARE | None)
    freeze_batch_norm: bool = False

    wav_augment: Any = None
    mixup: Mixup | None = setting(factory=Mixup)
    time_shift: TimeShift | None = None
    mix_style: Augmentation | None = None
    spec_augment: Augmentation | None = None
    filter_augment: Augmentation | None = None
    encoder_augment: Augmentation | None = None

    micro_batch_size: int | str | None = setting(None, COUNT | None | "auto", free=True)
    checkpoint_activations: bool = setting(False, free=True)
    encoder_cache: str | None = setting(None, free=True)
    encoder_cache_gib: float = setting(20.0, POSITIVE, free=True)

    @property
    def uses_teacher(self) -> bool:
        """Whether the teacher gives targets. Otherwise it is only an average of the student."""
        return bool(self.consistency_weight or self.interpolation_share)

    def __post_init__(self) -> None:
        if self.encoder_cache and (self.encoder_augment or self.time_shift or self.wav_augment):
            raise UserError(
                "encoder_augment, time_shift and wav_augment change what the encoder hears, so it cannot be cached. "
                "Add --encoder_cache null."
            )
        if self.ema_decay is None and self.uses_teacher:
            raise UserError(
                "Without ema_decay there is no teacher. Set consistency_weight and interpolation_share to 0."
            )
