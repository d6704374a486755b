"""Label formats that are JSON, as tables: JAMS, Label Studio's export, and our own detections."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mtda_sb.labels.tables import Table
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import read_json

HEADER = ["onset", "offset", "event_label", "confidence"]
MALFORMED = (KeyError, TypeError, ValueError, AttributeError, IndexError)
Rows = Iterator[list[Any]]


def read_jams(file: Path) -> Table:
    """The observations of the one annotation that names sounds. Their position stands in for a line number."""
    try:
        return Table.of_rows(file, [HEADER, *_jams_rows(file)], first_line=0)
    except MALFORMED as error:
        raise UserError(f"{file} is not JAMS: observations need time, duration and value ({error!r}).") from None


def _jams_rows(file: Path) -> Rows:
    annotations = read_json(file)["annotations"]
    tracks = [track for track in annotations if re.match("tag_|segment_|scaper|sound", track["namespace"])]
    if len(tracks) != 1 and annotations:
        raise UserError(f"{file} has {len(tracks)} annotations of sounds. Keep one, in the namespace tag_open.")
    for seen in tracks[0]["data"] if tracks else []:
        value, onset, confidence = seen["value"], float(seen["time"]), seen.get("confidence")
        if isinstance(value, dict) and value.get("role") == "background":
            yield []
            continue
        label = value["label"] if isinstance(value, dict) else value
        yield [onset, round(onset + float(seen["duration"]), 9), label, 1 if confidence is None else confidence]


def read_recordings(file: Path) -> Table:
    """A list of recordings, from `mtda-sb detect --format json` or from Label Studio."""
    try:
        recordings = read_json(file)
        rows = [
            row for each in recordings for row in (_detected if "events" in each else _label_studio_task)(each, file)
        ]
    except MALFORMED as error:
        raise UserError(
            f"{file} must be Label Studio's JSON export, or list recordings with filename and events ({error!r})."
        ) from None
    return Table.of_rows(file, [["filename", *HEADER, "recording_start", "recording_duration"], *rows], first_line=0)


def _detected(recording: dict[str, Any], file: Path) -> Rows:
    name, about = recording["filename"], [recording.get("recording_start"), recording.get("duration")]
    for event in recording["events"]:
        yield [name, event["onset"], event["offset"], event["event_label"], event.get("confidence", 1), *about]
    if not recording["events"]:
        yield [name, *[None] * len(HEADER), *about]


def _label_studio_task(task: dict[str, Any], file: Path) -> Rows:
    """A task that nobody has finished gives no row. One that was finished without a region is quiet."""
    address = task["data"].get("audio") or next(iter(task["data"].values()))
    name = re.sub(r"^/data/(upload/\d+/[0-9a-f]{8}-|local-files/\?d=)", "/", unquote(address))
    name = re.sub(r"^\w+:/(/[^?]*).*", r"\1", name)  # a URL
    finished = [each for each in task["annotations"] if not each.get("was_cancelled")]
    finished = [each for each in finished if each.get("ground_truth")] or finished
    if len(finished) > 1:
        raise UserError(f"{file}: {name} has {len(finished)} annotations. Mark one as the ground truth, or keep one.")
    for annotation in finished:
        regions = [result["value"] for result in annotation["result"] if "labels" in result["value"]]
        yield from (
            [name, region["start"], region["end"], label, 1] for region in regions for label in region["labels"]
        )
        if not regions and any(result.get("type") == "choices" for result in annotation["result"]):
            raise UserError(f"{file}: {name} has choices but no regions. Export clip tags as a CSV table.")
        if not regions:
            yield [name]
