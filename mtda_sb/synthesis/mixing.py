"""Mixes isolated sounds and backgrounds into soundscapes whose labels are exact."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import yaml
from scipy.ndimage import binary_closing, find_objects, label
from tqdm import tqdm

from mtda_sb.data.targets import frame_targets
from mtda_sb.labels.records import Event, Kind, merge_events
from mtda_sb.labels.tables import format_rows
from mtda_sb.utils.files import write_text

SAMPLE_RATE = 16000
BLOCK = 160  # samples in which silence is measured
SILENCE_DB = 30.0  # below a sound's loudest block
LONGEST_PAUSE = 1.0  # seconds of silence within one sound
FADE = 80  # samples


class Sound(NamedTuple):
    label: str
    samples: np.ndarray


@dataclass(frozen=True)
class Mixing:
    """How scenes are mixed. Each pair is the range of a uniform draw."""

    seconds: float = 10.0
    events: tuple[int, int] = (1, 4)  # labelled sounds per scene
    distractors: tuple[int, int] = (0, 0)  # sounds that are heard but not labelled
    snr_db: tuple[float, float] = (6.0, 30.0)  # a sound's level over the background's
    background_db: tuple[float, float] = (-55.0, -40.0)  # RMS, relative to full scale


def rms(samples: np.ndarray) -> float:
    return max(float(np.sqrt(np.mean(np.square(samples)))), 1e-9)


def cut_at_silence(samples: np.ndarray) -> list[np.ndarray]:
    """The sounding parts of a recording, without the silence around them and split at long pauses."""
    power = np.square(np.pad(samples, (0, -len(samples) % BLOCK))).reshape(-1, BLOCK).mean(1)
    if not power.any():
        return []
    pause = round(LONGEST_PAUSE * SAMPLE_RATE / BLOCK)
    loud = np.pad(power > power.max() * 10 ** (-SILENCE_DB / 10), pause + 1)
    sounding = binary_closing(loud, np.ones(pause + 1))[pause + 1 : -pause - 1]
    return [samples[part.start * BLOCK : part.stop * BLOCK] for (part,) in find_objects(label(sounding)[0])]


def coloured_noise(generator: np.random.Generator, length: int) -> np.ndarray:
    """Noise between white and brown, as a background where there is no recording of one."""
    frequencies = np.maximum(np.fft.rfftfreq(length, 1 / SAMPLE_RATE), 50.0)
    spectrum = np.fft.rfft(generator.standard_normal(length)) * frequencies ** -generator.uniform(0, 1)
    return np.fft.irfft(spectrum, length)


def _draw(generator: np.random.Generator, sounds: Sequence[Sound], count: tuple[int, int]) -> Iterable[Sound]:
    """Classes are equally likely, however many sounds each has."""
    labels = sorted({sound.label for sound in sounds})
    for _ in range(generator.integers(count[0], count[1] + 1) if sounds else 0):
        name = labels[generator.integers(len(labels))]
        own = [sound for sound in sounds if sound.label == name]
        yield own[generator.integers(len(own))]


def mix_scene(
    generator: np.random.Generator,
    mixing: Mixing,
    sounds: Sequence[Sound],
    distractors: Sequence[Sound] = (),
    backgrounds: Sequence[np.ndarray] = (),
) -> tuple[np.ndarray, list[Event]]:
    length = round(mixing.seconds * SAMPLE_RATE)
    if backgrounds:
        background = backgrounds[int(generator.integers(len(backgrounds)))]
        scene = background.take(generator.integers(len(background)) + np.arange(length), mode="wrap")
    else:
        scene = coloured_noise(generator, length)
    level = 10 ** (generator.uniform(*mixing.background_db) / 20)
    scene = scene * (level / rms(scene))
    events = []
    for pool, count in ((sounds, mixing.events), (distractors, mixing.distractors)):
        for sound in _draw(generator, pool, count):
            samples = sound.samples[:length]
            start = int(generator.integers(length - len(samples) + 1))
            fade = np.minimum(1, np.minimum(np.arange(len(samples)), np.arange(len(samples))[::-1]) / FADE + 1 / FADE)
            gain = level * 10 ** (generator.uniform(*mixing.snr_db) / 20) / rms(samples)
            scene[start : start + len(samples)] += gain * fade * samples
            if pool is sounds:
                events.append(Event(start / SAMPLE_RATE, (start + len(samples)) / SAMPLE_RATE, sound.label))
    return scene / max(1.0, np.abs(scene).max() / 0.99), sorted(merge_events(events))


def _label_rows(kind: Kind, name: str, events: Sequence[Event], seconds: float) -> list[list[object]]:
    """A soft label is the share of a second that the class sounds in."""
    labels = sorted({event.label for event in events})
    if kind == "weak":
        return [[name, ",".join(labels)]]
    if kind == "strong":
        return [[name, round(e.onset, 4), round(e.offset, 4), e.label] for e in events] or [[name]]
    edges = np.minimum(np.arange(math.ceil(seconds) + 1.0), seconds)
    shares = frame_targets(events, {label: index for index, label in enumerate(labels)}, edges).round(2)
    return [[name, *edges[t : t + 2].tolist(), labels[c], f"{shares[t, c]:g}"] for t, c in np.argwhere(shares)] or [
        [name]
    ]


HEADERS = {
    "strong": ["filename", "onset", "offset", "event_label"],
    "soft": ["filename", "onset", "offset", "event_label", "confidence"],
    "weak": ["filename", "event_labels"],
}


def write_source(
    root: Path, folder: str, kind: Kind, scenes: Iterable[tuple[np.ndarray, list[Event]]], count: int
) -> dict[str, str]:
    """Write scenes to `root/folder`, and their labels beside it. Returns the entry for a corpus file."""
    (root / folder).mkdir(parents=True)
    rows: list[Sequence[object]] = []
    for number, (samples, events) in enumerate(tqdm(scenes, f"Mixing {folder}", count, leave=False, disable=None)):
        name = f"{folder.replace('/', '_')}_{number:04d}.wav"
        soundfile.write(root / folder / name, samples, SAMPLE_RATE, "PCM_16")
        rows += _label_rows(kind, name, events, len(samples) / SAMPLE_RATE) if kind != "unlabeled" else []
    if kind == "unlabeled":
        return {"audio": folder}
    write_text(root / f"{folder}.tsv", format_rows([HEADERS[kind], *rows]))
    return {"audio": folder, "labels": f"{folder}.tsv"}


class Part(NamedTuple):
    """One source of a synthetic corpus."""

    split: str
    name: str
    domain: str
    kind: Kind
    scenes: int
    per_batch: int | None = None


def write_corpus(
    root: Path,
    parts: Sequence[Part],
    mixings: Mapping[str, Mixing],
    classes: Mapping[str, Mapping[str, str]],
    sounds: Mapping[str, Sequence[Sound]],
    backgrounds: Mapping[str, Sequence[np.ndarray]] | None = None,
    aliases: Mapping[str, str] | None = None,
    seed: int = 0,
) -> None:
    """Mix every part, and write `root/corpus.yaml`.

    `mixings` and `classes` are by domain; `sounds` and `backgrounds` are by split. A domain's `classes` map
    the labels of the sounds that it annotates to its own names for them. All other sounds distract there.
    """
    document: dict[str, dict[str, object]] = {"aliases": dict(aliases)} if aliases else {}
    for number, part in enumerate(parts):
        own, pool = classes[part.domain], sounds[part.split]
        targets = [Sound(own[sound.label], sound.samples) for sound in pool if sound.label in own]
        others = [sound for sound in pool if sound.label not in own]
        generator, beds = np.random.default_rng([seed, number]), (backgrounds or {}).get(part.split, ())
        scenes = (mix_scene(generator, mixings[part.domain], targets, others, beds) for _ in range(part.scenes))
        entry: dict[str, object] = {**write_source(root, f"{part.split}/{part.name}", part.kind, scenes, part.scenes)}
        entry |= {"domain": part.domain} | ({"per_batch": part.per_batch} if part.per_batch else {})
        document.setdefault(part.split, {})[part.name] = entry
    write_text(root / "corpus.yaml", yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=200))
