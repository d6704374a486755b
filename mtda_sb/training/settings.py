"""The hyperparameters that the Brain reads. hparams/mtda.yaml explains each one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from torch import Tensor

from mtda_sb.config.plan import RUN_OPTIONS, Plan
from mtda_sb.training.augment import Mixup, TimeShift
from mtda_sb.training.schedules import Schedule
from mtda_sb.utils.errors import UserError

Augmentation = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class StepSettings:
    """A user's own script may leave any of these out. The defaults are the paper's."""

    seed: int = 0
    schedule: Schedule = field(default_factory=Schedule)
    cnn_lr: float | None = None
    adapter_lr: float | None = 1e-4
    encoder_lr: float | None = 1e-5
    layer_decay: float = 1.0
    clip_weight: float = 1.0
    consistency_weight: float = 2.0
    interpolation_share: float = 0.0
    interpolation_weight: float = 17.5
    distillation_weight: float = 1.0
    ema_decay: float | None = 0.999
    mixup: Mixup | None = field(default_factory=Mixup)
    time_shift: TimeShift | None = None
    mix_style: Augmentation | None = None
    spec_augment: Augmentation | None = None
    filter_augment: Augmentation | None = None
    encoder_augment: Augmentation | None = None
    micro_batch_size: int | None = None
    checkpoint_activations: bool = False
    freeze_batch_norm: bool = False
    encoder_cache: str | None = None
    encoder_cache_gib: float = 20.0

    @classmethod
    def names(cls) -> Sequence[str]:
        return [each.name for each in fields(cls)]

    @classmethod
    def pick(cls, hparams: Mapping[str, Any]) -> "StepSettings":
        return cls(**{name: hparams[name] for name in cls.names() if name in hparams})

    def __post_init__(self) -> None:
        if self.encoder_cache and (self.encoder_augment or self.time_shift):
            raise UserError("encoder_augment and time_shift change what the encoder hears, so it cannot be cached.")
        if self.ema_decay is None and (self.consistency_weight or self.interpolation_share):
            raise UserError(
                "Without ema_decay there is no teacher. Set consistency_weight and interpolation_share to 0."
            )


BRAIN_KEYS = (*StepSettings.names(), *RUN_OPTIONS, "opt_class")
# The keys that the trainer reads itself. Any other key counts only if one of these refers to it.
READ_KEYS = (*Plan.names(), *BRAIN_KEYS, "model", "second_stage")
