"""Pictures. Class and file names are drawn as they are, never as TeX."""

import hashlib
import io
import math
import warnings
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mtda_sb.data.audio.audit import facts_of
from mtda_sb.data.audio.reading import AudioFile, read_samples
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.labels.records import Event
from mtda_sb.report.activity import Activity
from mtda_sb.utils.files import new_file

plain_text = matplotlib.rc_context({"text.parse_math": False, "font.size": 9})
COLUMNS = 1200
SECONDS_AT_ONCE = 30
TOP_HERTZ = 8000
MOST_CLASSES, MOST_DAYS = 12, 800
DETECTED, LABELLED, SCORE, NOT_RECORDED = "#e8890c", "#1b7f3b", "#24507a", "#c9ced4"


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # glyphs that the font lacks
        figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def _seal(content: bytes) -> bytes:
    return b"mtda-sb " + hashlib.sha256(content).hexdigest().encode()


def save_figure(figure: Figure, path: Path) -> None:
    """Viewers ignore what follows a PNG's end, and editors drop it. So a seal there marks a picture as unchanged."""
    content = png(figure)
    with new_file(path) as partial:
        partial.write_bytes(content + _seal(content))


def is_own_figure(path: Path) -> bool:
    content, length = path.read_bytes(), len(_seal(b""))
    return content[-length:] == _seal(content[:-length])


def _draw_spectrogram(axes: Axes, file: AudioFile, start: float, end: float) -> None:
    layout = facts_of(file).layout
    rate = layout.sample_rate
    size = round(rate * min(0.032, (end - start) / 200)) + 2
    firsts = np.clip(np.linspace(start * rate, end * rate, COLUMNS) - size / 2, 0, layout.frames).astype(int)
    parts = []
    for group in np.array_split(firsts, min(math.ceil((end - start) / SECONDS_AT_ONCE), COLUMNS)):
        count = int(group[-1] - group[0] + size)
        samples = read_samples(file, layout, int(group[0]), count)
        parts.append(np.pad(samples, (0, count - len(samples)))[(group - group[0])[:, None] + np.arange(size)])
    frames = np.concatenate(parts)
    top = rate / 2 if rate > 48000 else min(TOP_HERTZ, rate / 2)  # a faster recorder is meant for ultrasound
    spectrum = np.abs(np.fft.rfft(frames * np.hanning(size)))[:, : round(top / rate * size) + 1]
    decibels = 20 * np.log10(spectrum.T + 1e-6)
    extent = (start, end, 0, top / 1000)
    axes.imshow(decibels, "magma", origin="lower", aspect="auto", extent=extent, vmin=decibels.max() - 70)
    axes.set_ylabel("kHz")


@plain_text
def recording_figure(
    file: AudioFile,
    title: str,
    scores: FrameScores,
    classes: Mapping[str, int],
    events: Sequence[Event],
    reference: Sequence[Event] | None = None,
    span: tuple[float, float] | None = None,
) -> Figure:
    """The spectrogram, and per class its scores, detected events and labels. `classes` give the columns."""
    start, end = span or (0.0, scores.duration)
    active = {event.label for event in [*events, *(reference or ())]}
    ranked = sorted(classes, key=lambda name: (name not in active, -scores.values[:, classes[name]].max()))
    shown = sorted(ranked[:MOST_CLASSES])
    figure = Figure((10, 2.4 + 0.42 * len(shown)), layout="constrained")
    rows = figure.subplots(1 + len(shown), sharex=True, height_ratios=[4.5] + [1] * len(shown), squeeze=False)[:, 0]
    _draw_spectrogram(rows[0], file, start, end)
    rows[0].set_title(title, loc="left")
    first, stop = np.searchsorted(scores.edges[:-1], [start - 1e-9, end])
    firsts = np.arange(max(first - 1, 0), stop, max(1, (stop - first) // (2 * COLUMNS)))
    for axes, name in zip(rows[1:], shown, strict=True):
        peaks = np.maximum.reduceat(scores.values[:stop, classes[name]], firsts)
        axes.stairs(peaks, np.append(scores.edges[firsts], scores.edges[stop]), color=SCORE, baseline=None)
        for own, band, colour, alpha in (
            (events, (0, 1), DETECTED, 0.35),
            (reference or (), (-0.32, 0.22), LABELLED, 1),
        ):
            bars = [(event.onset, event.offset - event.onset) for event in own if event.label == name]
            axes.broken_barh(bars, band, color=colour, alpha=alpha, linewidth=0)
        axes.set(ylim=(-0.1 if reference is None else -0.36, 1.08), yticks=[])
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
    rows[-1].set(xlim=(start, end), xlabel="seconds")
    legend = {"score": Patch(color=SCORE), "detected": Patch(color=DETECTED, alpha=0.35)}
    legend |= {} if reference is None else {"labelled": Patch(color=LABELLED)}
    rows[0].legend(legend.values(), legend, loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3, frameon=False)
    return figure


@plain_text
def learning_figure(history: Sequence[Mapping[str, Any]]) -> Figure:
    figure = Figure((10, 3), layout="constrained")
    epochs = [entry["epoch"] for entry in history]
    for axes, key, title in zip(
        figure.subplots(1, 2), ("loss", "objective"), ("Loss", "Validation objective"), strict=True
    ):
        if key == "loss":
            axes.plot(epochs, [entry["train_loss"] for entry in history], ".-", color="grey", label="training")
        for model in history[-1]["valid"]:
            axes.plot(epochs, [entry["valid"][model][key] for entry in history], ".-", label=f"validation, {model}")
        axes.set(title=title, xlabel="epoch")
        axes.legend(frameon=False)
    return figure


@plain_text
def curves_figure(psd_roc: Mapping[str, Sequence[np.ndarray]], roc: Mapping[str, Sequence[np.ndarray]]) -> Figure:
    figure = Figure((10, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    lines, colours = [], {name: f"C{index}" for index, name in enumerate(psd_roc)}
    for axes, curves, limit in ((left, psd_roc, 100), (right, roc, 0.1)):
        lines += [
            axes.step(np.append(x, max(limit, x[-1])), np.append(y, y[-1]), where="post", color=colours[name])[0]
            for name, (x, y) in curves.items()
        ]
        axes.set(xlim=(0, limit), ylim=(0, 1.02), ylabel="true positive rate")
    left.set(title="PSD-ROC (PSDS1)", xlabel="false positives per hour")
    right.set(title="ROC on seconds (mpAUC)", xlabel="false positive rate")
    if len(psd_roc) <= MOST_CLASSES:
        figure.legend(lines[: len(psd_roc)], list(psd_roc), loc="outside right center", frameon=False)
    return figure


@plain_text
def adapter_figure(file: AudioFile, start: float, end: float, maps: Mapping[str, np.ndarray]) -> Figure:
    """The paper's figure 3: the spectrogram above the size of each adapter's output."""
    figure = Figure((10, 1.7 * (1 + len(maps))), layout="constrained")
    rows = figure.subplots(1 + len(maps), sharex=True)
    _draw_spectrogram(rows[0], file, start, end)
    for axes, (title, values) in zip(rows[1:], maps.items(), strict=True):
        axes.imshow(values, origin="lower", aspect="auto", extent=(start, end, 0, len(values)))
        axes.set(title=title, ylabel="mel band")
    rows[-1].set_xlabel("seconds")
    return figure


@plain_text
def attention_figure(start: float, end: float, maps: Mapping[str, np.ndarray]) -> Figure:
    columns = min(3, len(maps))
    rows = -(-len(maps) // columns)
    figure = Figure((3.4 * columns, 3.2 * rows), layout="constrained")
    for index, (title, values) in enumerate(maps.items(), 1):
        axes = figure.add_subplot(rows, columns, index, title=title, xlabel="CNN frame (s)", ylabel="encoder token (s)")
        axes.imshow(values, origin="lower", aspect="auto", extent=(start, end, start, end))
    return figure


@plain_text
def activity_figure(activity: Activity) -> Figure:
    """For the commonest classes, events per hour recorded, by day and hour. `activity` is by hour."""
    cells = {period: datetime.fromisoformat(period) for period in activity.recorded}
    days = sorted({time.date() for time in cells.values()})
    if (span := (days[-1] - days[0]).days) <= MOST_DAYS:  # a recorder that has lost its clock says 1970
        days = [days[0] + timedelta(number) for number in range(span + 1)]
    column = {day: number for number, day in enumerate(days)}
    totals = {label: sum(activity.events[period, label] for period in cells) for label in activity.classes}
    shown = sorted(sorted(totals, key=lambda label: -totals[label])[:MOST_CLASSES]) or ["no events"]
    figure = Figure((10, 0.8 + 2 * len(shown)), layout="constrained")
    rows = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    colours = matplotlib.colormaps["YlOrRd"].with_extremes(bad=NOT_RECORDED)
    for axes, label in zip(rows, shown, strict=True):
        rates = np.full((24, len(days)), np.nan)
        for period, time in cells.items():
            rates[time.hour, column[time.date()]] = 3600 * activity.events[period, label] / activity.recorded[period]
        extent = (-0.5, len(days) - 0.5, 0, 24)
        top = max(np.nanmax(rates), 1)
        image = axes.imshow(
            rates, colours, origin="lower", aspect="auto", interpolation="none", extent=extent, vmin=0, vmax=top
        )
        figure.colorbar(image, label="events per hour", pad=0.01)
        axes.set(ylabel="hour of the day", yticks=range(0, 25, 6))
        axes.set_title(label, loc="left")
    ticks = range(0, len(days), math.ceil(len(days) / 8))
    rows[-1].set_xticks(ticks, [days[tick].isoformat() for tick in ticks])
    rows[0].legend(
        [Patch(color=NOT_RECORDED)], ["not recorded"], loc="lower right", bbox_to_anchor=(1, 0.98), frameon=False
    )
    return figure
