"""What `mtda-sb review` does."""

import logging
from argparse import Namespace
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from mtda_sb.cli.detect_files import name_recordings
from mtda_sb.cli.models import open_detector, size_of, thresholds_by_class
from mtda_sb.config.run_recipe import RUN_FILE
from mtda_sb.data.audio.audit import audit
from mtda_sb.data.audio.reading import AudioFile
from mtda_sb.data.corpus_file import read_corpus_file
from mtda_sb.inference.detections import detect_each
from mtda_sb.inference.hits import HitPicker, WithFaintEvents
from mtda_sb.inference.pipeline import with_progress
from mtda_sb.labels.matching import match_labels
from mtda_sb.labels.reading import label_files, read_labels
from mtda_sb.labels.records import Event, Labels
from mtda_sb.labels.tables import raise_any
from mtda_sb.report.review import Hearing, write_review
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import read_json

logger = logging.getLogger(__name__)


def _verdicts_trained_on(model: Path, names: Collection[str]) -> Iterator[Labels]:
    """Those in the corpus of the model's run, if both are still in their place."""
    run = model.parent if model.name == "model" else model
    with suppress(UserError, KeyError):
        record = read_json(run / RUN_FILE)
        for spec in read_corpus_file(Path(record["corpus"]), Path(record["data_folder"])).sources:
            if spec.labels and (labels := read_labels(spec.labels, spec.reading, names)).verdict_files:
                yield labels


def _reviewed(arguments: Namespace, names: Collection[str]) -> dict[str, list[Event]]:
    """The hits that have a verdict, by recording."""
    given = [read_labels(path, recordings=names) for path in arguments.reviewed]
    saved = [read_labels(file, recordings=names) for file in label_files(arguments.output)]
    given += [labels for labels in saved if labels.verdict_files]
    raise_any([problem for labels in given for problem in labels.problems])
    reviewed: dict[str, list[Event]] = defaultdict(list)
    for labels in [*given, *_verdicts_trained_on(Path(arguments.model).expanduser().resolve(), names)]:
        for name, annotation in match_labels(labels, names)[0].items():
            reviewed[name] += [*annotation.events, *annotation.judged, *annotation.unsure]
    return reviewed


def review(arguments: Namespace) -> None:
    paths = name_recordings([Path(each) for each in arguments.audio])
    files = {name: AudioFile(path, arguments.channel, arguments.allow_truncated) for name, path in paths.items()}
    arguments.output.mkdir(parents=True, exist_ok=True)
    reviewed = _reviewed(arguments, files)
    detector = open_detector(arguments, size_of(paths.values()))
    classes, decoder = detector.choose(arguments.classes, thresholds_by_class(arguments.threshold, detector.classes))
    picker, failures = HitPicker(decoder, arguments.count), 0
    pieces = with_progress(detector.pipeline.pieces(files), len(files), decoder.frame_seconds)
    for found in detect_each(pieces, decoder, classes, stream_class=WithFaintEvents):
        if found.error is not None:
            logger.error("%s", found.error)
            failures += 1
        else:
            picker.add(found, reviewed.get(found.name, []))
    if hits := picker.chosen():
        facts = audit({files[hit.recording] for hit in hits})
        raise_any([own for own in facts.values() if isinstance(own, str)])
        layouts = {file: own.layout for file, own in facts.items() if not isinstance(own, str)}
        audio = {name: (file, layouts[file]) for name, file in files.items() if file in layouts}
        clock = detector.pipeline.clock
        hearing = Hearing(decoder.classes, decoder.thresholds, clock.sample_rate, clock.lowest_sample_rate)
        print(write_review(arguments.output, hits, audio, hearing))
        logger.info(
            "Open this page of %d hits in a browser. Put the table that it saves into %s.", len(hits), arguments.output
        )
    elif failures < len(files):
        logger.warning("There is no hit%s. A lower --threshold finds fainter ones.", " left to review" * bool(reviewed))
    if failures:
        raise UserError(f"{failures} of {len(files)} recordings could not be read.")
