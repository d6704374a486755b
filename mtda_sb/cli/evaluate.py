"""What `mtda-sb evaluate` does."""

import json
from argparse import Namespace
from pathlib import Path

from mtda_sb.cli.models import open_detector, thresholds_by_class
from mtda_sb.cli.settings import label_settings
from mtda_sb.data.corpus_file import read_annotated
from mtda_sb.evaluation import inputs, metrics
from mtda_sb.evaluation.tables import class_rows, remarks
from mtda_sb.evaluation.tuning import decode_all
from mtda_sb.labels.records import yaml_text
from mtda_sb.utils.errors import UserError, suggest
from mtda_sb.utils.text_tables import plain_table


def _truth(arguments: Namespace) -> inputs.Truth:
    lines = list(arguments.setting)
    if arguments.label_column:
        lines.append(f"label_column: {yaml_text(arguments.label_column)}")
    reading, vocabulary, annotated = label_settings(lines, "--setting")
    vocabulary.aliases |= dict(arguments.alias)
    if arguments.classes and vocabulary.classes is None:  # the user has said which labels matter
        vocabulary.classes = ["*"]
    annotated = annotated or arguments.annotated
    return inputs.Truth(
        arguments.labels,
        arguments.durations,
        arguments.audio,
        read_annotated(annotated, Path(annotated).expanduser()) if annotated else None,
        reading,
        vocabulary,
        arguments.classes,
        arguments.allow_incomplete_test,
    )


def _load(arguments: Namespace) -> tuple[inputs.Inputs, dict[str, float]]:
    """Also the thresholds that hold unless others are given."""
    truth = _truth(arguments)
    if arguments.events:
        reading, vocabulary, _ = label_settings(arguments.events_setting, "--events_setting")
        loaded = inputs.from_events(truth, arguments.events, reading, vocabulary)
        return loaded, dict.fromkeys(loaded.classes, 0.0)
    if arguments.scores:
        loaded = inputs.from_score_files(truth, arguments.scores)
        return loaded, dict.fromkeys(loaded.classes, 0.5)
    if truth.audio is None:
        raise UserError("--model needs the recordings. Pass their folder as --audio.")
    detector = open_detector(arguments)
    decoder, pipeline = detector.decoder, detector.pipeline
    loaded = inputs.from_model(
        truth, decoder.classes, lambda files: decode_all(decoder, dict(pipeline.scored(files, progress=True)))
    )
    return loaded, dict(zip(decoder.classes, decoder.thresholds, strict=True))


def evaluate(arguments: Namespace) -> None:
    loaded, thresholds = _load(arguments)
    thresholds |= thresholds_by_class(arguments.threshold, loaded.classes)
    if unknown := sorted(thresholds.keys() - set(loaded.classes)):
        raise UserError(f"--threshold names no class {unknown[0]!r}. {suggest(unknown[0], loaded.classes)}")
    values = metrics.evaluate(loaded.scores, loaded.classes, loaded.reference, thresholds)
    values |= {"coverage": loaded.coverage, "left_out": loaded.left_out}
    if arguments.json:
        print(json.dumps(values, indent=2))
        return
    print(plain_table(*class_rows(values)))
    merged = loaded.reference.merged
    print(f"\n{values['recordings']} recordings, coverage {loaded.coverage:.1%}, {merged} touching events merged.")
    if "psds1" in values:
        print(f"PSDS1 without event-free clips, as DCASE reports it: {values['psds1_without_empty_clips']:.3f}")
    for sentence in remarks(values):
        print(sentence)
