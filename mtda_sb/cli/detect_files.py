"""What `mtda-sb detect` does with files and folders."""

import hashlib
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from mtda_sb.cli.journal import Journal, refuse_to_replace
from mtda_sb.data.audio.reading import AudioFile, find_audio
from mtda_sb.evaluation.score_files import file_stems, is_score_file, write_scores
from mtda_sb.inference.base import Detector
from mtda_sb.inference.detections import Detection, detect_each
from mtda_sb.inference.pipeline import with_progress
from mtda_sb.labels.clock import NameClock
from mtda_sb.labels.dialects import COLUMN_NAMES, ReadingSettings
from mtda_sb.labels.matching import match_labels
from mtda_sb.labels.names import AUDIO_SUFFIXES
from mtda_sb.labels.reading import read_labels
from mtda_sb.labels.records import Event
from mtda_sb.labels.tables import format_rows, raise_any
from mtda_sb.labels.writing import RECORDING_FORMATS, TABLE_FORMATS, choose_format, table_header, table_rows
from mtda_sb.utils.errors import UserError, first_few
from mtda_sb.utils.files import new_file

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DetectOptions:
    output: Path | None = None
    format: str | None = None
    scores: Path | None = None
    plot: Path | None = None
    labels: Path | None = None
    classes: Sequence[str] | None = None
    threshold: Mapping[str, float] | None = None
    clock: str | None = None
    skip_finished: bool = False
    overwrite: bool = False
    channel: int | None = None
    allow_truncated: bool = False
    shard: tuple[int, int] | None = None


def name_recordings(inputs: Sequence[Path]) -> dict[str, Path]:
    """Each file under its name within the folder that was given, or under a longer one where names collide."""
    named: dict[Path, str] = {}
    for given in inputs:
        found = find_audio(given) if given.is_dir() else {given.name: given}
        if not found:
            raise UserError(f"{given} holds no audio files ({first_few(AUDIO_SUFFIXES, 6)}).")
        named |= {Path(os.path.abspath(path)): name for name, path in found.items()}
    if len(set(named.values())) < len(named):
        common = os.path.commonpath(list(named))
        named = {path: path.relative_to(common).as_posix() for path in named}
    return {name: path for path, name in named.items()}


def shard_of(recordings: Mapping[str, Path], shard: tuple[int, int] | None) -> dict[str, Path]:
    """Part K of N is a run of the sorted names, so that the parts' tables follow each other."""
    if shard is None:
        return dict(recordings)
    (number, parts), names = shard, sorted(recordings)
    return {name: recordings[name] for name in names[(number - 1) * len(names) // parts : number * len(names) // parts]}


class DetectJob:
    """Checks the options when it is made. `run` then scores the recordings and writes as it goes."""

    def __init__(self, detector: Detector, recordings: Mapping[str, Path], options: DetectOptions) -> None:
        self.detector, self.options = detector, options
        self.classes, self.decoder = detector.choose(options.classes, options.threshold)
        self.recordings, self.stems = shard_of(recordings, options.shard), file_stems(list(recordings))
        self.format = choose_format(options.format, options.output)
        self.clock = NameClock(options.clock) if options.clock else None
        self.starts = self.clock.starts(self.recordings) if self.clock else {}
        self.reference = self._read_reference()
        self.label_files = self._plan_label_files()
        self._check_output()

    def _read_reference(self) -> Mapping[str, Sequence[Event]]:
        if self.options.labels is None:
            return {}
        if self.options.plot is None:
            raise UserError("--labels are drawn in the pictures. Add --plot DIR.")
        labels = read_labels(self.options.labels, ReadingSettings({"ignore": COLUMN_NAMES["confidence"]}), self.stems)
        matched, _ = match_labels(labels, self.stems)
        raise_any(labels.problems)
        if not matched:
            raise UserError(f"{self.options.labels} labels none of these recordings.")
        return {name: annotation.events for name, annotation in matched.items()}

    def _plan_label_files(self) -> dict[str, Path]:
        output = self.options.output
        if self.format in TABLE_FORMATS or (output is None and len(self.stems) == 1):
            return {}
        if output is None:
            raise UserError(f"The {self.format} format has one file per recording. Add --output DIR.")
        if len(self.stems) == 1 and output.suffix and not output.is_dir():
            return dict.fromkeys(self.recordings, output)
        return {name: output / (self.stems[name] + RECORDING_FORMATS[self.format][0]) for name in self.recordings}

    def _check_output(self) -> None:
        options, output = self.options, self.options.output
        if options.clock and self.format not in TABLE_FORMATS:
            raise UserError(f"The {self.format} format has no place for dates. Leave out --clock, or write a table.")
        if options.skip_finished and output is None:
            raise UserError("--skip_finished needs --output.")
        if output is not None and (output.suffix.lower() in AUDIO_SUFFIXES or output == options.labels):
            raise UserError(f"--output {output} would overwrite audio or labels. Choose another name.")
        if output is not None and self.format in TABLE_FORMATS and output.is_dir():
            raise UserError(f"--output {output} is a folder, and the {self.format} format is one file. Name a file.")
        existing = [path for path in self.label_files.values() if path.exists()]
        if existing and not (options.overwrite or options.skip_finished):  # they may be labels that a person made
            raise UserError(
                f"Already there: {first_few(existing)}. Pass --skip_finished to keep, or --overwrite to replace."
            )
        extras = [path for name in self.recordings for path in self._extras(name).values()]
        if output in extras:
            raise UserError(f"--output {output} is also a score file of --scores. Choose another name.")
        if not options.overwrite:
            refuse_to_replace([path for path in extras if path.exists() and not self._is_own_extra(path)])
        for folder in (options.scores, options.plot, output and output.parent):
            if folder is not None:
                folder.mkdir(parents=True, exist_ok=True)

    def _is_own_extra(self, path: Path) -> bool:
        if path.suffix == ".tsv":
            return is_score_file(path, self.decoder.classes, self.decoder.frame_seconds)
        from mtda_sb.report.plots import is_own_figure

        return is_own_figure(path)

    def _file(self, name: str) -> AudioFile:
        return AudioFile(self.recordings[name], self.options.channel, self.options.allow_truncated)

    def _extras(self, name: str) -> dict[str, Path]:
        folders = {".tsv": self.options.scores, ".png": self.options.plot}
        return {suffix: folder / (self.stems[name] + suffix) for suffix, folder in folders.items() if folder}

    def run(self) -> int:
        """Returns the number of recordings that could not be read."""
        options, journal = self.options, None
        with ExitStack() as stack:
            if options.output is not None and self.format in TABLE_FORMATS:
                settings: list[object] = [self.detector.weights_digest, self.decoder, sorted(self.classes)]
                settings += [options.channel] if options.channel else []
                if (step := self.detector.pipeline.clock.window_step) != 0.5:  # as in journals that name none
                    settings.append(step)
                job = hashlib.sha256(repr(tuple(settings)).encode()).hexdigest()
                job += " shard {}/{}".format(*options.shard) if options.shard else ""
                journal = stack.enter_context(Journal(options.output, job, self.recordings, options.overwrite))
                if options.skip_finished:
                    journal.resume()
            return self._detect(journal)

    def _detect(self, journal: Journal | None) -> int:
        options = self.options
        done = journal.finished if journal else {}
        kept = {name for name, path in self.label_files.items() if options.skip_finished and path.exists()}
        todo = {
            name: self._file(name)
            for name in self.recordings
            if not ((name in done or name in kept) and all(extra.exists() for extra in self._extras(name).values()))
        }
        if len(todo) < len(self.recordings):
            logger.info("Skipping %d finished recordings.", len(self.recordings) - len(todo))
        separator = {"tsv": "\t", "csv": ","}.get(self.format) if options.output is None else None
        if self.clock:
            self.starts |= self.clock.starts(done)
        if separator:
            sys.stdout.write(format_rows([table_header(bool(self.clock))], separator))
        failures = 0
        pieces = with_progress(self.detector.pipeline.pieces(todo), len(todo), self.decoder.frame_seconds)
        for found in detect_each(pieces, self.decoder, self.classes, keep_scores=bool(options.scores or options.plot)):
            if found.error is not None:
                logger.error("%s", found.error)
                failures += 1
                continue
            self._write_extras(found)
            if separator:
                if found.events or self.clock:  # counts over time need the quiet recordings too
                    print(format_rows(table_rows(self._dated(found)), separator), end="", flush=True)
            elif self.format in TABLE_FORMATS:
                done[found.name] = Detection(found.name, found.duration, found.events)
            elif found.name not in kept:
                text = RECORDING_FORMATS[self.format][1](found, self.detector.sample_rate)
                _emit(self.label_files.get(found.name), text.encode(errors="backslashreplace"))
            if journal is not None:
                journal.add(found)
        if self.format in TABLE_FORMATS and not separator and (done or not self.recordings):
            table = TABLE_FORMATS[self.format](
                [self._dated(done[name]) for name in sorted(done)], table_header(bool(self.clock))
            )
            if journal is None:
                _emit(None, table)
            else:
                journal.write_table(table, complete=not failures)
        return failures

    def _dated(self, found: Detection) -> Detection:
        return replace(found, start=self.starts.get(found.name))

    def _write_extras(self, found: Detection) -> None:
        if found.scores is None:
            return
        extras, decoded = self._extras(found.name), self.decoder.decode(found.scores)
        if ".tsv" in extras:
            write_scores(extras[".tsv"], decoded, self.decoder.classes)
        if ".png" in extras:
            from mtda_sb.report.plots import recording_figure, save_figure

            classes = {name: index for index, name in enumerate(self.decoder.classes) if name in self.classes}
            file, reference = self._file(found.name), self.reference.get(found.name)
            save_figure(
                recording_figure(file, found.name, found.scores, classes, found.events, reference), extras[".png"]
            )


def _emit(path: Path | None, content: bytes) -> None:
    if path is None:
        sys.stdout.write(content.decode())
    else:
        with new_file(path) as partial:
            partial.write_bytes(content)
