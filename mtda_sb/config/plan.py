"""The keys of a recipe that the trainer reads, and the checks on their values."""

import math
from dataclasses import dataclass, fields
from typing import Any

from mtda_sb.config.recipe import Recipe
from mtda_sb.utils.errors import UserError

# Brain takes these as its run options.
RUN_OPTIONS = (
    "device",
    "precision",
    "max_grad_norm",
    "nonfinite_patience",
    "noprogressbar",
    "ckpt_interval_minutes",
    "ckpt_interval_steps",
)
# A rerun may change these: they say where and how fast a run works, how long, or what follows training.
FREE_KEYS = {
    *(
        "output_folder",
        "corpus",
        "dataset",
        "data_folder",
        "sounds_folder",
        "init_from",
        "distill_from",
        "trust",
        "allow_incomplete_test",
    ),
    *("skip_test", "report", "decoder", "track_energy", "number_of_epochs", "second_stage", "num_workers"),
    *("micro_batch_size", "checkpoint_activations", "encoder_cache", "encoder_cache_gib", "distributed_backend"),
    *(option for option in RUN_OPTIONS if option != "max_grad_norm"),
}
COUNTS = (
    *("number_of_epochs", "steps_per_epoch", "batch_size", "micro_batch_size", "sample_rate", "mel_bands"),
    *("cnn_width", "cnn_bands", "fusion_width", "fusion_heads", "late_fusion_width", "gru_width", "gru_layers"),
    *("encoder_layers", "encoder_width", "encoder_heads"),
)
WHOLE_FROM = dict.fromkeys(COUNTS, 1) | {"seed": 0, "num_workers": 0, "nonfinite_patience": 0, "ckpt_interval_steps": 0}
POSITIVE = ("frame_seconds", "window_seconds", "max_grad_norm", "layer_decay", "encoder_cache_gib")
NOT_NEGATIVE = (
    "lr",
    "cnn_lr",
    "adapter_lr",
    "encoder_lr",
    "clip_weight",
    "distillation_weight",
    "consistency_weight",
    "ckpt_interval_minutes",
)
SHARES = ("ema_decay", "interpolation_share", "dropout", "rare_class_share")
OPTIONAL = (
    "encoder_layers",
    "encoder_width",
    "encoder_heads",
    "micro_batch_size",
    "cnn_lr",
    "adapter_lr",
    "encoder_lr",
    "ema_decay",
)


@dataclass(frozen=True)
class Plan:
    """The plain values that steer a run. Reading them builds no object and downloads nothing."""

    seed: int
    output_folder: str
    corpus: str | None
    dataset: str
    data_folder: str | None
    sounds_folder: str | None
    allow_incomplete_test: bool
    init_from: str | None
    distill_from: str | None
    trust: bool
    frame_seconds: float
    number_of_epochs: int
    steps_per_epoch: int
    batch_size: int
    rare_class_share: float
    num_workers: int
    distributed_backend: str | None
    decoder: str
    skip_test: bool
    report: bool
    track_energy: bool

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in fields(cls)]

    @classmethod
    def of(cls, recipe: Recipe) -> "Plan":
        ranged = [key for key in (*WHOLE_FROM, *POSITIVE, *NOT_NEGATIVE, *SHARES) if key in recipe.nodes]
        values = recipe.load({*cls.names(), *ranged, "precision"})
        for key in ranged:
            if values[key] is not None or key not in OPTIONAL:
                _check_range(key, values[key])
        if values["precision"] not in ("fp32", "bf16", "fp16"):
            raise UserError(f"precision is fp32, bf16 or fp16, not {values['precision']!r}.")
        if not values["output_folder"]:
            raise UserError("output_folder needs a value.")
        return cls(**{name: values[name] for name in cls.names()})


def _check_range(key: str, value: Any) -> None:
    number = (
        value if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value) else math.nan
    )
    if key in WHOLE_FROM:
        good, wanted = isinstance(number, int) and number >= WHOLE_FROM[key], f"a whole number from {WHOLE_FROM[key]}"
    elif key in SHARES:
        good, wanted = 0 <= number <= 1, "a number from 0 to 1"
    else:
        good, wanted = (number > 0, "above 0") if key in POSITIVE else (number >= 0, "0 or more")
    if not good:
        raise UserError(f"{key} must be {wanted}, not {value!r}.")
