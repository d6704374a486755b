"""The keys of a recipe that steer a run. hparams/mtda.yaml explains each, and `StepSettings` has the Brain's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtda_sb.config.declarations import COUNT, NOT_NEGATIVE, POSITIVE, SHARE, Range, Settings, setting, whole
from mtda_sb.config.recipe import Recipe, entries, node_of
from mtda_sb.utils.plain_yaml import compose


@dataclass(frozen=True, kw_only=True)
class Plan(Settings):
    """Plain values. Reading them builds no object and downloads nothing."""

    output_folder: str = setting(within=Range(bool, "a folder"), free=True)
    seed: int = setting(within=whole(0))
    frame_seconds: Any = setting(within=POSITIVE | "auto")
    corpus: str | None = setting(None, free=True)
    dataset: str = setting("dcase2024", free=True)
    data_folder: str | None = setting(None, free=True)
    sounds_folder: str | None = setting(None, free=True)
    allow_incomplete_test: bool = setting(False, free=True)
    init_from: str | None = setting(None, free=True)  # a run is known by that model's weights, not by its place
    distill_from: str | None = setting(None, free=True)
    trust: bool = setting(False, free=True)
    decoder: str = setting("auto", free=True)
    skip_test: bool = setting(False, free=True)
    report: bool = setting(True, free=True)
    track_energy: bool = setting(False, free=True)

    @property
    def folder(self) -> Path:
        return Path(self.output_folder).expanduser()

    @property
    def earlier_models(self) -> list[Path]:
        return [Path(model).expanduser() for model in (self.init_from, self.distill_from) if model]


def read_plan(hparams_file: str | Path, overrides: str = "") -> Plan:
    """For a script that must read the corpus before the YAML can be built. `overrides` is YAML."""
    recipe = Recipe.read(hparams_file)
    recipe = recipe.replaced(**entries(compose(overrides, "the command line") or node_of(None)))
    return Plan.pick(recipe.load(Plan.names()))


@dataclass(frozen=True, kw_only=True)
class Experiment(Settings):
    """The objects that the YAML builds, as in any SpeechBrain recipe."""

    brain: Any = setting()
    opt_class: Any = setting()
    modules: dict[str, Any] = setting(free=True)  # the model is compared as it was built
    epoch_counter: Any = setting(free=True)
    checkpointer: Any = setting(free=True)
    train_logger: Any = setting(free=True)


@dataclass(frozen=True, kw_only=True)
class Timing(Settings):
    """What `auto` may choose, and what it starts from. They count as part of the model."""

    sample_rate: int | str = setting(within=COUNT | "auto", free=True)
    frame_seconds: float | str = setting(within=POSITIVE | "auto", free=True)
    window_seconds: float | str = setting(within=POSITIVE | "auto", free=True)
    frames_per_step: int | str = setting(within=COUNT | "auto", free=True)
    native_sample_rate: int = setting(within=COUNT, free=True)
    lowest_sample_rate: int = setting(within=whole(0), free=True)


@dataclass(frozen=True)
class Sizes(Settings):
    """Keys that only other keys refer to. They are declared for their ranges."""

    number_of_epochs: int = setting(1, COUNT)
    mel_bands: int = setting(1, COUNT)
    cnn_width: int = setting(1, COUNT)
    cnn_bands: int = setting(1, COUNT)
    fusion_width: int = setting(1, COUNT)
    fusion_heads: int = setting(1, COUNT)
    late_fusion_width: int = setting(1, COUNT)
    gru_width: int = setting(1, COUNT)
    gru_layers: int = setting(1, COUNT)
    encoder_layers: int | None = setting(None, COUNT | None)
    encoder_width: int | None = setting(None, COUNT | None)
    encoder_heads: int | None = setting(None, COUNT | None)
    window_step: float = setting(0.5, SHARE)
    lr: float = setting(0, NOT_NEGATIVE)
    dropout: float = setting(0, SHARE)
