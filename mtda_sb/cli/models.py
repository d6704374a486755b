"""Opens the model that a command names."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from mtda_sb.utils.allocator import keep_freed_memory


def open_detector(arguments: Namespace, device: str | None) -> Any:
    from mtda_sb.inference.detector import SoundEventDetector

    keep_freed_memory()
    return SoundEventDetector.from_hparams(arguments.model, trust=arguments.trust, run_opts={"device": device})


def thresholds_by_class(given: Sequence[tuple[str | None, float]], classes: Sequence[str]) -> dict[str, float]:
    """From the values of --threshold. One without a class holds for all that are not named."""
    for_all = {name: value for label, value in given if label is None for name in classes}
    return for_all | {label: value for label, value in given if label is not None}
