"""What `mtda-sb count` does."""

import logging
import sys
from argparse import Namespace
from datetime import datetime
from pathlib import Path

from mtda_sb.cli.settings import label_settings
from mtda_sb.data.audio.reading import find_audio
from mtda_sb.evaluation.event_tables import read_events
from mtda_sb.evaluation.inputs import Truth, extents_of
from mtda_sb.labels.clock import NameClock
from mtda_sb.labels.matching import Extent, fit, match_labels
from mtda_sb.labels.records import Annotation
from mtda_sb.labels.tables import format_rows, raise_any
from mtda_sb.labels.writing import Found
from mtda_sb.report.activity import Activity
from mtda_sb.utils.errors import UserError, first_few
from mtda_sb.utils.files import write_text

logger = logging.getLogger(__name__)
LONGEST_RECORDING = 366 * 86400.0


def _recordings(arguments: Namespace) -> tuple[list[Found], dict[str, str]]:
    """Also the starts that the table gives. With --audio, a file that the table lacks has no events."""
    audio = list(find_audio(arguments.audio)) if arguments.audio else []
    reading, vocabulary, _ = label_settings(arguments.setting, "--setting")
    labels = read_events(arguments.table, reading, audio, "--setting")
    vocabulary.classes = vocabulary.classes or ["*"]
    raise_any(vocabulary.apply([labels])[0])
    annotations = labels.recordings
    extents = {name: Extent(own.duration) for name, own in annotations.items() if own.duration}
    if arguments.audio:
        matched, missing = match_labels(labels, audio)
        if missing:
            raise UserError(f"{arguments.audio} lacks {len(missing)} recordings of the table ({first_few(missing)}).")
        annotations = {name: matched.get(name) or Annotation("") for name in audio}
        extents = extents_of(audio, Truth(arguments.table, audio=arguments.audio))
    if not annotations:
        raise UserError(f"{arguments.table} names no recording.")
    if too_long := [name for name, extent in extents.items() if not 0 < extent.duration <= LONGEST_RECORDING]:
        raise UserError(f"{arguments.table}: the length of {first_few(too_long)} must lie between 0 and a year.")
    recordings = []
    for name, own in annotations.items():
        events = fit(own, extents.get(name, Extent(LONGEST_RECORDING)), labels).events
        duration = extents[name].duration if name in extents else 0.0
        recordings.append(Found(name, duration, sorted(set(events))))  # two tables of a folder may repeat a recording
    raise_any(labels.problems)
    return recordings, {name: own.start for name, own in annotations.items()}


def _set_starts(recordings: list[Found], written: dict[str, str], clock: str | None) -> None:
    starts = NameClock(clock).starts(written) if clock else {}
    for found in recordings:
        try:
            found.start = starts.get(found.name) or datetime.fromisoformat(written[found.name]).replace(tzinfo=None)
        except ValueError:
            given = f"as {written[found.name]!r}" if written[found.name] else "nowhere"
            raise UserError(
                f"The start of {found.name} is given {given}. To read it from the name, pass a format such as "
                "--clock %Y%m%d_%H%M%S."
            ) from None


def _check_outputs(output: Path | None, plot: Path | None, overwrite: bool) -> None:
    if output and output.suffix.lower() not in (".tsv", ".csv"):
        raise UserError("End --output in .tsv or .csv.")
    if plot and plot.suffix.lower() != ".png":
        raise UserError("End the name after --plot in .png.")
    existing = [output] if output and output.exists() else []
    if plot and plot.exists():
        from mtda_sb.report.plots import is_own_figure

        existing += [] if is_own_figure(plot) else [plot]
    if existing and not overwrite:
        raise UserError(f"Already there: {first_few(existing)}. Choose another name, or pass --overwrite.")


def count(arguments: Namespace) -> None:
    output, plot = arguments.output, arguments.plot
    if output and output.resolve() == arguments.table.resolve():
        raise UserError("--output would replace the table that is counted. Choose another name.")
    _check_outputs(output, plot, arguments.overwrite)
    recordings, written = _recordings(arguments)
    needs_times = arguments.by != "recording" or plot
    if needs_times:
        _set_starts(recordings, written, arguments.clock)
    if unknown := [found.name for found in recordings if not found.duration]:
        fault = f"The table does not say how long {first_few(unknown)} is. Pass the recordings' folder as --audio."
        if needs_times:
            raise UserError(fault)
        logger.warning(fault)
    rows = Activity(recordings, arguments.by).rows()
    if output:
        write_text(output, format_rows(rows, "," if output.suffix.lower() == ".csv" else "\t"))
    else:
        sys.stdout.write(format_rows(rows))
    if plot:
        from mtda_sb.report.plots import activity_figure, save_figure

        save_figure(activity_figure(Activity(recordings, "hour")), plot)
