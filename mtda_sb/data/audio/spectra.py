"""Coarse spectrograms over a recording's whole band, for questions about a corpus that need no model."""

import numpy as np
import scipy.fft

from mtda_sb.data.audio.reading import AudioFile, AudioLayout, read_samples

BAND_EDGES = 40 * 2 ** (np.arange(42) / 3)  # thirds of an octave, up to 500 kHz


def band_levels(file: AudioFile, layout: AudioLayout, span: tuple[float, float], step: float) -> tuple[np.ndarray, ...]:
    """The centre of each frame of `step` seconds, and its level in dB as [frames, bands].

    A band above the recording's own, or too narrow for the frame, has the level of silence.
    """
    rate = layout.sample_rate
    first, size = round(span[0] * rate), max(round(step * rate), 16)
    samples = read_samples(file, layout, first, round(span[1] * rate) - first)
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    frames = (frames - frames.mean(1, keepdims=True)) * np.hanning(size).astype(np.float32)
    power = np.abs(scipy.fft.rfft(frames)) ** 2 / size**2
    band_of_bin = np.searchsorted(BAND_EDGES, scipy.fft.rfftfreq(size, 1 / rate), "right") - 1
    in_band = (band_of_bin[:, None] == np.arange(len(BAND_EDGES) - 1)).astype(np.float32)
    return (first + (np.arange(len(frames)) + 0.5) * size) / rate, 10 * np.log10(power @ in_band + 1e-14)
