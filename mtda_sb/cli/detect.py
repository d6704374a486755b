"""What `mtda-sb detect` does: it checks the options, and hands over to files or to raw PCM."""

import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from mtda_sb.cli.detect_files import DetectJob, DetectOptions, name_recordings, shard_of
from mtda_sb.cli.detect_pcm import detect_pcm
from mtda_sb.cli.models import open_detector, size_of, thresholds_by_class
from mtda_sb.utils.errors import UserError

FOR_FILES = ("output", "format", "scores", "plot", "labels", "skip_finished", "allow_truncated", "clock", "shard")
FOR_PCM = ("sample_rate", "channels", "pcm", "report_starts")


def _refuse(arguments: Namespace, names: tuple[str, ...], reason: str) -> None:
    if given := [name for name in names if getattr(arguments, name)]:
        raise UserError(f"--{given[0]} {reason}")


def _listen(arguments: Namespace) -> None:
    _refuse(arguments, FOR_FILES, "is for files, not for -.")
    if len(arguments.audio) > 1:
        raise UserError("Give either files or -, not both.")
    detector = open_detector(arguments)
    thresholds = thresholds_by_class(arguments.threshold, detector.classes)
    live = detector.stream(
        arguments.sample_rate, arguments.classes, thresholds, arguments.channel, arguments.report_starts
    )
    detect_pcm(live, sys.stdin.buffer, arguments.pcm or "s16le", arguments.channels or 1)  # type: ignore[arg-type]


def detect(arguments: Namespace) -> None:
    if "-" in arguments.audio:
        return _listen(arguments)
    _refuse(arguments, FOR_PCM, "describes raw PCM on standard input. Files say it themselves.")
    recordings = name_recordings([Path(each) for each in arguments.audio])
    detector = open_detector(arguments, size_of(shard_of(recordings, arguments.shard).values()))
    arguments.threshold = thresholds_by_class(arguments.threshold, detector.classes)
    options = DetectOptions(**{field.name: getattr(arguments, field.name) for field in fields(DetectOptions)})
    job = DetectJob(detector, recordings, options)
    if failures := job.run():
        raise UserError(f"{failures} of {len(job.recordings)} recordings could not be read.")
