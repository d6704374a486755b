"""`auto` as a recipe's sample_rate, frame, step or window: chosen from the training labels and audio."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from mtda_sb.data.audio.spectra import BAND_EDGES, band_levels
from mtda_sb.data.checks import FRAME_CHOICES, event_durations
from mtda_sb.data.corpus import Corpus
from mtda_sb.data.recordings import Recording
from mtda_sb.labels.records import Event
from mtda_sb.utils.errors import UserError, first_few

EXAMPLES, EXAMPLES_PER_CLASS = 400, 30  # events that are listened to
CONTEXT_SECONDS, LONGEST_EXAMPLE = 1.0, 10.0
LEAST_CONTRAST, AUDIBLE_CONTRAST = 3.0, 10.0  # dB over the background
LEAKAGE = 40.0  # dB below a class's strongest band, where only its spectrum's skirts lie
USABLE_SHARE = 15 / 32  # of the sample rate; the encoders' filters end there
HIGHEST_RATE = 512_000
LOWEST_CENTRE = 400  # Hz; no finer frame slows the typical class down below this
STEPS_PER_EVENT, FEWEST_STEPS_PER_EVENT, FRAMES_PER_EVENT = 3, 1.75, 6
WINDOW_STEPS, FEWEST_STEPS = 128, 32


class Band(NamedTuple):
    """Where a class stands out from its background, in Hz."""

    low: float
    high: float
    audible_from: float  # below `low`, it may still be heard faintly

    @property
    def centre(self) -> float:
        return math.sqrt(self.low * self.high)

    @property
    def needed(self) -> float:
        """Up to here a model must hear. Of a wide band, the lower part is enough."""
        return min(self.high, 1.5 * self.centre)


def class_bands(corpus: Corpus) -> dict[str, Band]:
    """From a spread of each class's training examples. A class that stands out nowhere is left out."""
    examples: dict[str, list[tuple[Recording, Event]]] = defaultdict(list)
    for recording in (recording for source in corpus.train for recording in source.recordings):
        for event in (*recording.events, *(Event(recording.start, recording.end, tag) for tag in recording.tags)):
            if event.confidence > 0.5:
                examples[event.label].append((recording, event))
    count, bands = max(2, min(EXAMPLES_PER_CLASS, EXAMPLES // max(len(examples), 1))), {}
    for label, own in sorted(examples.items()):
        measured = [levels for each in own[:: math.ceil(len(own) / count)] if (levels := _levels(*each)) is not None]
        if measured and (band := _band(np.array(measured))):
            bands[label] = band
    return bands


def _levels(recording: Recording, event: Event) -> np.ndarray | None:
    """[2, bands] in dB: the event's mean power, and the median around it. Without unlabelled time, that of all."""
    end = min(event.offset, event.onset + LONGEST_EXAMPLE)
    step = float(np.clip((end - event.onset) / 4, 0.001, 0.064))
    span = max(recording.start, event.onset - CONTEXT_SECONDS), min(recording.end, end + CONTEXT_SECONDS)
    times, levels = band_levels(recording.file, recording.facts.layout, span, step)
    inside = (event.onset <= times) & (times < end)
    around = np.ones(len(times), bool)
    for other in recording.events:
        if other.onset < span[1] and span[0] < other.offset:
            around &= (times < other.onset - step) | (times > other.offset + step)
    if not inside.any():
        return None
    background = np.median(levels[around] if around.sum() >= 4 else levels, 0)
    return np.stack([10 * np.log10((10 ** (levels[inside] / 10)).mean(0)), background])


def _band(measured: np.ndarray) -> Band | None:
    """`measured` is [examples, 2, bands]. A band counts if it has half of the best one's contrast."""
    level, contrast = measured[:, 0].mean(0), (measured[:, 0] - measured[:, 1]).mean(0)
    stands_out = contrast >= max(LEAST_CONTRAST, contrast.max() / 2)
    if not stands_out.any():
        return None
    is_loud = level >= level[stands_out].max() - LEAKAGE
    (found,) = np.nonzero(stands_out & is_loud)
    first_audible = np.argmax((stands_out | (contrast >= AUDIBLE_CONTRAST)) & is_loud)
    return Band(*BAND_EDGES[[found[0], found[-1] + 1, first_audible]].tolist())


def _step_for(typical: Sequence[float]) -> float:
    """The middle class's typical event spans several of the network's steps, and the shortest class's nearly two."""
    longest = min(median(typical) / STEPS_PER_EVENT, min(typical) / FEWEST_STEPS_PER_EVENT)
    return next((step for step in FRAME_CHOICES if step <= longest), FRAME_CHOICES[-1])


def _rate_for(bands: Sequence[Band], step: float, native: int) -> int:
    """The encoder's own rate, doubled until it holds every class, and until a short step lasts as long as usual."""
    for_frames = min(FRAME_CHOICES[0] / step, median([band.centre for band in bands] or [math.inf]) / LOWEST_CENTRE)
    needed, expansion = max((band.needed for band in bands), default=0), 1
    while USABLE_SHARE * native * expansion < needed or 2 * expansion <= for_frames:
        expansion *= 2
    return min(native * expansion, HIGHEST_RATE)


def choose_settings(corpus: Corpus, given: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """The values of the keys that are `auto`, and one line that says why. Raises if a class lies above a given rate.

    A model for sound above the native band also gets a `lowest_sample_rate`.
    """
    native, rate, frame = given["native_sample_rate"], given["sample_rate"], given["frame_seconds"]
    recordings = [recording for source in corpus.train if source.kind != "unlabeled" for recording in source.recordings]
    fastest = max(recording.facts.layout.sample_rate for recording in recordings)
    bands = class_bands(corpus) if rate == "auto" or fastest > min(rate, native) else {}
    durations = event_durations([source for source in corpus.train if source.kind == "strong"])
    typical = [median(lengths) for lengths in durations.values()] or [math.inf]
    per_step = given["frames_per_step"]
    if frame != "auto":
        per_step = 1 if per_step == "auto" else per_step
    step = _step_for(typical) if frame == "auto" else frame * per_step
    if rate == "auto":
        rate = _rate_for(list(bands.values()), step, native)
    _refuse_inaudible(bands, rate)
    if frame == "auto":  # slowed down, a step still lasts no longer than usual
        step = min(step, FRAME_CHOICES[0] / 2 ** max(0, round(math.log2(rate / native))))
        if per_step == "auto":
            per_step = 1 if min(typical) >= FRAMES_PER_EVENT * step else 2
        frame = max(1, round(step / per_step * rate / 8)) * 8 / rate
    longest = median(recording.duration for recording in recordings) // (frame * per_step)
    window = round(int(np.clip(longest, FEWEST_STEPS, WINDOW_STEPS)) * frame * per_step, 9)
    values = {"sample_rate": rate, "frame_seconds": frame, "window_seconds": window, "frames_per_step": per_step}
    chosen = {key: value for key, value in values.items() if given[key] == "auto"}
    line = _explained(chosen, bands, durations, rate / native) if chosen else ""
    if rate > native and bands and not given["lowest_sample_rate"]:
        slowest = min(each.facts.layout.sample_rate for source in corpus.sources for each in source.recordings)
        chosen["lowest_sample_rate"] = min(round(2 * max(band.low for band in bands.values())), slowest)
    return chosen, line


def _refuse_inaudible(bands: Mapping[str, Band], rate: int) -> None:
    if above := {label: band for label, band in bands.items() if band.audible_from >= rate / 2}:
        listing = first_few(f"{label} at {_hertz(band.low)} to {_hertz(band.high)}" for label, band in above.items())
        raise UserError(
            f"The labelled events lie above this recipe's band, which ends at {_hertz(rate / 2)}: {listing}. "
            "To keep them, add --sample_rate auto --frame_seconds auto --window_seconds auto."
        )


def _hertz(value: float) -> str:
    return f"{value / 1000:.3g} kHz" if value >= 1000 else f"{value:.0f} Hz"


def _explained(
    chosen: Mapping[str, Any], bands: Mapping[str, Band], durations: Mapping[str, Sequence[float]], expansion: float
) -> str:
    facts = []
    if bands:
        low, high = min(band.low for band in bands.values()), max(band.high for band in bands.values())
        facts.append(f"stand out from {_hertz(low)} to {_hertz(high)}")
    if typical := [1000 * median(lengths) for lengths in durations.values()]:
        facts.append(f"typically last {min(typical):.0f} to {max(typical):.0f} ms")
    settings = ", ".join(f"{key} {value:g}" for key, value in chosen.items())
    reason = f"The events {' and '.join(facts)}" if facts else "The labels show no band and no length"
    return f"{reason}, so: {settings}." + (
        f" The encoder hears them {expansion:g} times slower." if expansion > 1 else ""
    )
