"""Label formats that are JSON: JAMS, and our own detections."""

import re
from pathlib import Path

from mtda_sb.data.labels import Event, Labels
from mtda_sb.errors import UserError
from mtda_sb.files import read_json


def read_jams(file: Path, name: str, labels: Labels) -> None:
    """The observations of the one annotation that names sounds. Their position stands in for a line number."""
    document = read_json(file)
    try:
        tracks = [
            track for track in document["annotations"] if re.match("tag_|segment_|scaper|sound", track["namespace"])
        ]
        if len(tracks) != 1 and document["annotations"]:
            raise UserError(f"{file} has {len(tracks)} annotations of sounds. Keep one, in the namespace tag_open.")
        annotation = labels.own_recording(name, file)
        for position, seen in enumerate(tracks[0]["data"] if tracks else [], 1):
            value = seen["value"]
            if isinstance(value, dict) and value.get("role") == "background":
                continue
            label = value["label"] if isinstance(value, dict) else value
            onset, confidence = float(seen["time"]), seen.get("confidence")
            offset = round(onset + float(seen["duration"]), 9)
            event = Event(onset, offset, str(label or "").strip(), 1.0 if confidence is None else float(confidence))
            labels.add(annotation, event, position)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{file} is not JAMS: observations need time, duration and value ({error!r}).") from None


def read_detections(file: Path, labels: Labels) -> None:
    """What `mtda-sb detect --format json` writes."""
    try:
        for recording in read_json(file):
            annotation = labels.annotation(str(recording["filename"]), str(file))
            for position, row in enumerate(recording["events"], 1):
                times, confidence = (float(row["onset"]), float(row["offset"])), float(row.get("confidence", 1))
                labels.add(annotation, Event(*times, str(row["event_label"]).strip(), confidence), position)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{file} must list recordings, each with filename and events ({error!r}).") from None
