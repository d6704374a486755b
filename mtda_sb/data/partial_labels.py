"""Notices labels that stop while the sound goes on. Training on those would teach that the rest is silence."""

from collections.abc import Iterable, Sequence
from statistics import median

import numpy as np

from mtda_sb.data.audio.spectra import band_levels
from mtda_sb.data.recordings import Recording
from mtda_sb.labels.records import Event
from mtda_sb.labels.spans import SECOND, covered, lengths, nanoseconds, spans_of, union

LEAST_BARE_SHARE = 1 / 3  # of a recording, in one piece
LONGER_THAN_PAUSES = 1.5
MOST_RECORDINGS = 0.6
LEAST_EVENTS = 10
RECORDINGS_HEARD, PIECES_HEARD, PIECE_SECONDS = 20, 60, 5.0
LEAST_SEPARATION = 0.3  # how much more often a labelled frame must stand out than another
LEAST_ACTIVITY = 0.3  # in the bare stretches, as a share of that among the labels


def _bare_stretch(marks: Iterable[Event], duration: float) -> tuple[float, float] | None:
    """The longest stretch without a label, if it is large and far longer than any other."""
    pauses = np.concatenate([[0], union(spans_of(marks)).ravel() / SECOND, [duration]]).reshape(-1, 2)
    second, longest = np.argsort(lengths(pauses))[-2:]
    start, end = pauses[longest].tolist()
    if end - start >= max(LEAST_BARE_SHARE * duration, LONGER_THAN_PAUSES * lengths(pauses)[second]):
        return start, end
    return None


def _evenly(items: Sequence, count: int) -> list:
    return [items[round(position)] for position in np.linspace(0, len(items) - 1, min(count, len(items)))]


def _listen(recording: Recording, starts: Sequence[float], end: float, step: float) -> tuple[np.ndarray, np.ndarray]:
    spans = [(start, min(start + PIECE_SECONDS, end)) for start in starts]
    pieces = [band_levels(recording.file, recording.facts.layout, span, step) for span in spans]
    return np.concatenate([times for times, _ in pieces]), np.concatenate([levels for _, levels in pieces])


def _sound_goes_on(recording: Recording, bare: tuple[float, float], pieces: int) -> bool:
    """Learn in which bands the labelled frames stand out, and count how often frames of the bare stretch do."""
    events = union(spans_of(recording.events))
    step = float(np.clip(median(lengths(events)) / SECOND / 2, 0.01, 0.1))
    around = np.unique(events[:, 0] / SECOND // PIECE_SECONDS) * PIECE_SECONDS
    times, levels = _listen(recording, _evenly(list(around), pieces), recording.duration, step)
    _, bare_levels = _listen(recording, _evenly(list(np.arange(*bare, PIECE_SECONDS)), pieces), bare[1], step)
    share = covered(nanoseconds(times[:, None] + [-step / 2, step / 2]), events) / (step * SECOND)
    sounding, quiet = levels[share > 0.7], levels[(share == 0) & ((times < bare[0]) | (times > bare[1]))]
    if not len(sounding) or not len(bare_levels):
        return False
    if len(quiet) < 3:  # the labels leave no pause
        quiet = np.percentile(np.concatenate([levels, bare_levels]), 10, axis=0, keepdims=True)
    weights = np.maximum(sounding.mean(0) - quiet.mean(0), 0) ** 2
    threshold = (sounding.mean(0) + quiet.mean(0)) @ weights / 2
    on_events, on_pauses, on_bare = ((each @ weights > threshold).mean() for each in (sounding, quiet, bare_levels))
    if on_events - on_pauses < LEAST_SEPARATION:
        return False
    labelled_share = lengths(events).sum() / SECOND / (recording.duration - (bare[1] - bare[0]))
    return (on_bare - on_pauses) / (on_events - on_pauses) >= LEAST_ACTIVITY * labelled_share


def partly_labelled(recordings: Sequence[Recording], marks: Sequence[Sequence[Event]]) -> str | None:
    """An example, if in most recordings the labels leave a long stretch bare in which like sounds go on.

    `marks` are all of each recording's labels, those that are not learnt too.
    """
    eventful = [(each, own) for each, own in zip(recordings, marks, strict=True) if each.events]
    suspects = [(each, bare) for each, own in eventful if (bare := _bare_stretch(own, each.duration))]
    if len(suspects) < MOST_RECORDINGS * len(eventful) or sum(len(each.events) for each, _ in suspects) < LEAST_EVENTS:
        return None
    heard = _evenly(suspects, RECORDINGS_HEARD)
    pieces = max(PIECES_HEARD // len(heard), 6)
    going_on = [(each, bare) for each, bare in heard if _sound_goes_on(each, bare, pieces)]
    if len(going_on) / len(heard) * len(suspects) < MOST_RECORDINGS * len(eventful):
        return None
    recording, (start, end) = going_on[0]
    return f"{recording.name} has no label from {start:.1f} to {end:.1f} s"
