"""Opens the model that a command names, on the fastest runtime at hand."""

import hashlib
import logging
import shutil
from argparse import Namespace
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mtda_sb.inference.base import Detector
from mtda_sb.inference.exported import ExportedDetector
from mtda_sb.inference.model_files import HPARAMS_FILE, WEIGHTS_FILE, model_within
from mtda_sb.inference.ready_made import is_ready_made, ready_made_file
from mtda_sb.utils.allocator import keep_freed_memory
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import cache_folder, new_file, sha256

logger = logging.getLogger(__name__)
SMALL_MODEL = 2**25  # bytes. A larger network spends its time in matrix products, which PyTorch does as fast.
WORTH_AN_EXPORT = 2**31  # bytes of audio. An export takes 20 s, and saves about 3 s an hour.


def open_in_pytorch(arguments: Namespace, device: str | None, **options: Any) -> Any:
    from mtda_sb.inference.detector import SoundEventDetector

    return SoundEventDetector.from_hparams(
        arguments.model, trust=arguments.trust, run_opts={"device": device}, **options
    )


def _cached_export(arguments: Namespace) -> Path | None:
    """Where the export of a small model folder is kept. One that runs other code may change with that code."""
    if is_ready_made(arguments.model):
        files = [ready_made_file(arguments.model)]
    elif folder := model_within(Path(arguments.model).expanduser()):
        files = [folder / HPARAMS_FILE, folder / WEIGHTS_FILE]
    else:
        return None
    if arguments.trust or not all(file.is_file() and file.stat().st_size <= SMALL_MODEL for file in files):
        return None
    package = Path(__file__).parents[1]
    code = sorted(file for part in ("nnet", "inference") for file in (package / part).rglob("*.py"))
    return cache_folder() / "onnx" / f"{hashlib.sha256(''.join(map(sha256, files + code)).encode()).hexdigest()}.onnx"


def keep_export(arguments: Namespace, exported: Path) -> None:
    with suppress(OSError):
        if exported.is_file() and (cached := _cached_export(arguments)):
            with new_file(cached) as partial:
                shutil.copyfile(exported, partial)


def open_detector(arguments: Namespace, audio_bytes: int = 0) -> Detector:
    """A small model runs in ONNX Runtime if it was exported before, or if there is enough audio to pay for that."""
    keep_freed_memory()
    options = {name: getattr(arguments, name, None) for name in ("window_step", "batch_size")}
    if arguments.model.lower().endswith(".onnx") and not Path(arguments.model).is_dir():
        if arguments.device not in (None, "cpu"):
            raise UserError("An exported model runs on the CPU. For a GPU, pass its model folder.")
        return ExportedDetector(arguments.model, **options)
    on_cpu = arguments.device == "cpu" or not (arguments.device or shutil.which("nvidia-smi"))
    cached = _cached_export(arguments) if on_cpu and find_spec("onnxruntime") else None
    if cached and cached.exists():
        with suppress(UserError):  # a damaged copy only costs time
            return ExportedDetector(cached, **options)
    detector = open_in_pytorch(arguments, arguments.device, **options)
    if cached and audio_bytes >= WORTH_AN_EXPORT and find_spec("onnxscript"):
        from mtda_sb.inference.export import export_onnx

        logger.info("Preparing the model for ONNX Runtime, which is done once.")
        with suppress(UserError, OSError):
            export_onnx(detector, cached)
            return ExportedDetector(cached, **options)
    return detector


def size_of(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.exists())


def thresholds_by_class(given: Sequence[tuple[str | None, float]], classes: Sequence[str]) -> dict[str, float]:
    """From the values of --threshold. One without a class holds for all that are not named."""
    for_all = {name: value for label, value in given if label is None for name in classes}
    return for_all | {label: value for label, value in given if label is not None}
