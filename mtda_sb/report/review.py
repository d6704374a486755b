"""The review page: an HTML file, and a folder with a picture and a sound for each hit."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
import soundfile
from matplotlib import colormaps
from PIL import Image

from mtda_sb.data.audio.reading import AudioFile, AudioLayout, Resampler, read_samples
from mtda_sb.inference.hits import Hit
from mtda_sb.report.templates import render
from mtda_sb.utils.files import new_folder, write_text

COLUMNS, ROWS, DECIBELS = 720, 256, 60
LEAST_CONTEXT, MOST_CONTEXT, LONGEST = 0.75, 2.0, 12.0  # seconds, as they are heard
ULTRASOUND, SLOWER = 15_000, 10  # Hz, and how many times
HIGHEST_HEARD = 16_000
LOUDEST, MOST_GAIN = 0.7, 100.0
COLOURS = colormaps["magma"](np.arange(256), bytes=True)[:, :3]


class Hearing(NamedTuple):
    """What a model hears, and so what its hits are shown in."""

    classes: Sequence[str]
    thresholds: Sequence[float]
    sample_rate: int
    lowest_sample_rate: int

    @property
    def slower(self) -> int:
        return SLOWER if self.lowest_sample_rate >= 2 * ULTRASOUND else 1


def excerpt_around(onset: float, offset: float, duration: float, slower: int) -> tuple[float, float]:
    """What is shown and played of a hit. Of a long one, that is its start."""
    context = min(max(offset - onset, LEAST_CONTEXT / slower), MOST_CONTEXT / slower)
    start = max(onset - context, 0.0)
    return start, min(offset + context, start + LONGEST / slower, duration)


def _spectrogram(samples: np.ndarray, rate: int) -> Image.Image:
    size = int(np.clip(len(samples) / 120, 64, min(4 * ROWS, max(64, rate // 16))))
    padded = np.pad(samples, (size // 2, size))
    frames = padded[np.linspace(0, len(samples), COLUMNS).astype(int)[:, None] + np.arange(size)]
    spectra = np.abs(scipy.fft.rfft(frames * np.hanning(size).astype(np.float32), max(size, 2 * ROWS)))
    decibels = 20 * np.log10(spectra.T[::-1] + 1e-7)
    floor = max(decibels.max() - DECIBELS, float(np.percentile(decibels[::4, ::4], 30)))
    shades = (255 * (decibels - floor) / max(decibels.max() - floor, 20)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(COLOURS[shades]).resize((COLUMNS, ROWS))


def _write_media(stem: Path, hit: Hit, file: AudioFile, layout: AudioLayout, hearing: Hearing) -> dict[str, Any]:
    """Returns what the page needs to know of the hit."""
    event, own_rate, slower = hit.event, layout.sample_rate, hearing.slower
    start, end = excerpt_around(event.onset, event.offset, layout.frames / own_rate, slower)
    rate = min(own_rate, hearing.sample_rate, 2 * HIGHEST_HEARD * slower)
    samples = read_samples(file, layout, round(start * own_rate), max(round((end - start) * own_rate), 1))
    samples = Resampler(own_rate, rate).push(samples - samples.mean(), last=True)
    _spectrogram(samples, rate).save(stem.with_suffix(".jpg"), quality=85)
    gain = min(LOUDEST / max(float(np.abs(samples).max(initial=0)), 1e-9), MOST_GAIN)
    heard = Resampler(rate // slower, max(rate // slower, 8000)).push(samples * gain, last=True)
    soundfile.write(stem.with_suffix(".flac"), heard.clip(-1, 1), max(rate // slower, 8000), "PCM_16")
    return {
        "file": hit.recording,
        "onset": event.onset,
        "offset": event.offset,
        "label": event.label,
        "score": round(event.confidence, 3),
        "start": round(start, 6),
        "end": round(end, 6),
        "top": rate // 2,
    }


def write_review(
    folder: Path, hits: Sequence[Hit], audio: Mapping[str, tuple[AudioFile, AudioLayout]], hearing: Hearing
) -> Path:
    """Returns the page. Earlier pages stay, because a browser may hold unsaved verdicts for them."""
    names = (f"review-{number}" for number in count(1))
    name = next(each for each in names if not (folder / each).exists() and not (folder / f"{each}.html").exists())
    with new_folder(folder / name) as media, ThreadPoolExecutor() as pool:

        def write(number: int) -> dict[str, Any]:
            return _write_media(media / str(number), hits[number], *audio[hits[number].recording], hearing)

        rows = list(pool.map(write, range(len(hits))))
    content = {
        "id": hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:8],
        "media": name,
        "slower": hearing.slower,
        "classes": list(zip(hearing.classes, hearing.thresholds, strict=True)),
        "hits": rows,
    }
    write_text(folder / f"{name}.html", render("review.html", content=content))
    return folder / f"{name}.html"
