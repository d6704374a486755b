"""What other tools call their columns, as data. A new dialect is a new name here, not a new reader."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

# By role, the most trusted name first. They come from DCASE, Raven, BirdNET, Kaleidoscope, DAS, ELAN, Audition,
# warbleR and OpenSoundscape.
COLUMN_NAMES = {
    "file": (
        *("begin_path", "begin_file", "filename", "file_name", "file", "fname", "audio_file", "audiofilename"),
        *("recording", "audio", "path", "filepath", "file_path", "in_file", "sound_files"),
    ),
    "folder": ("folder",),
    "onset": (
        "onset",
        "start",
        "start_time",
        "starttime",
        "begin",
        "begin_time",
        "onset_time",
        "tmin",
        "from",
        "position",
    ),
    "offset": ("offset", "end", "end_time", "endtime", "stop", "stop_time", "offset_time", "tmax", "to"),
    "duration": ("duration", "length"),
    "confidence": ("confidence", "soft_label", "soft_value", "probability"),
    "verdict": ("verdict", "correct", "is_correct", "present", "is_present", "presence"),
    "tags": ("event_labels", "labels", "tags"),
    # detect --clock:
    "event_time": ("datetime",),
    "recording_start": ("recording_start",),
    "recording_duration": ("recording_duration",),
    # Raven, over a sequence of files:
    "selection": ("selection",),
    "file_offset": ("file_offset",),
    "end_file": ("end_path", "end_file"),
}
# Names of the class column. The first group that a table has counts, and two columns of one group are a question.
LABEL_NAMES = (
    ("event_label",),
    ("label", "class", "event", "species", "annotation", "common_name", "category", "call_type"),
    ("manual_id",),
    ("name",),
    ("species_code",),
    ("scientific_name",),
)
DETECTORS_LABEL_NAMES = ("common_name", "species_code", "scientific_name")  # beside these, a confidence is BirdNET's

# Tables without a header, by the kinds of cell in a row: n is a number, t is text, and - is empty.
LAYOUTS = {
    r"nn.n-*": ("onset", "offset", "label", "confidence"),  # MAESTRO
    r"nn.*": ("onset", "offset", "label"),  # Audacity
    r"t[t-]n{6}[t-]": ("", "", "", "onset", "", "offset", "", "", "label"),  # ELAN, with two formats of time
    r"t[t-]nnn[t-]": ("", "", "onset", "offset", "", "label"),  # ELAN
    r"t-nn[t-]": ("", "", "onset", "offset", "label"),  # ELAN, without durations
    r"ttnn.+": ("file", "", "onset", "offset", "label", "*"),  # TUT's meta file; * allows further cells
    r"tnn.?-*": ("file", "onset", "offset", "label"),
}

SECONDS_PER_UNIT = {"seconds": 1.0, "milliseconds": 1e-3, "minutes": 60.0, "samples": 1.0}
UNIT_SUFFIXES = {
    "": "seconds",
    "_ss_msec": "seconds",
    "_hh_mm_ss_ms": "seconds",
    **dict.fromkeys(["_ms", "_msec", "_milliseconds"], "milliseconds"),
    **dict.fromkeys(["_sample", "_samples"], "samples"),
}

MEASUREMENT = re.compile(
    r"|index|id|unnamed_\d+|fold|selection|selec|view|channel|score|.*_(hz|khz|db|db_fs|u|bits)|"
    r"(begin|beg|end|delta|file|low|high|avg|max|min|peak|center|inband|dur|sample|time|freq)(_.*)?"
)
HARMLESS_BESIDE_TAGS = re.compile(r"|index|id|unnamed_\d+|fold|duration|length")
TIME_LIKE = re.compile(r"onset|offset|start|begin|end_|time")
SECOND_LABEL = re.compile(r"(second|secondary|other|additional|background)_(label|class|species)s?")
MAYBE_A_VERDICT = re.compile(r"valid|verif|confirm|accept|reject|exclu|delet|keep|false|true|wrong|sure|certain|absent")
YES = ("yes", "y", "true", "t", "1", "1.0", "pos", "correct", "present")
NO = ("no", "n", "false", "f", "0", "0.0", "neg", "incorrect", "wrong", "absent")
UNSURE = ("unk", "unsure", "?", "maybe", "uncertain", "unknown", "")
REVIEWED = "verdict"  # with this title, a table speaks only for its own rows
QUIET = "nocall"  # BirdNET's row for a recording in which it found nothing


@lru_cache(maxsize=4096)
def column_key(title: str) -> str:
    """A column title without its case, spacing and unit of seconds.

    >>> column_key(" Begin Time (s)")
    'begin_time'
    """
    return re.sub(r"_(s|sec|secs|seconds)$", "", re.sub(r"[\W_]+", "_", title.casefold()).strip("_"))


@dataclass(frozen=True)
class ReadingSettings:
    """What a user says about label files that can be read in several ways. docs/labels.md describes each field."""

    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # titles or numbers, by role or "ignore"
    time_unit: str | None = None
    decimal_mark: str | None = None
    default_label: str | None = None
    point_seconds: float | None = None
    from_a_detector: bool = False  # a confidence is then a score, and needs no question
