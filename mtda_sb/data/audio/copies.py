"""Recognises a recording after it has been resampled, re-encoded or made louder.

A sketch holds two views of the first seconds. The loudness envelope says that the same sounds come at the same
times. The texture, which is the sign of each change over time and band (Haitsma and Kalker, 2002), says that even the
noise is the same. Recordings of one routine share only the first, and mixes on one background only the second.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import soxr

RATE, FRAME, FRAMES = 8000, 800, 96
SKETCHED_SECONDS = FRAMES * FRAME / RATE
BAND_EDGES = np.geomspace(150, 3400, 17) * FRAME // RATE  # in bins
TEXTURE_SIZE = (FRAMES - 1) * (len(BAND_EDGES) - 2)
DEPTH_DB = 70  # below the loudest band, there is only an encoder's noise
SAME_LENGTH = 0.15  # seconds; encoders pad
MOST_LOUDNESS_ERROR = 1.5  # dB, root mean square
LEAST_AGREEMENT = 0.5  # unrelated textures agree by 0, give or take one over the root of their size
LEAST_DEVIATIONS = 7


def sketch(samples: np.ndarray, sample_rate: int) -> bytes:
    """`FRAMES` loudness values in half decibels below the loudest, and then `TEXTURE_SIZE` signs."""
    low = soxr.resample(np.ascontiguousarray(samples), sample_rate, RATE, "MQ")[: FRAMES * FRAME]
    frames = np.pad(low, (0, FRAMES * FRAME - len(low))).reshape(FRAMES, FRAME)
    frames[len(low) // FRAME :] = 0
    spectrum = np.abs(np.fft.rfft(frames * np.hanning(FRAME))) ** 2
    power = np.add.reduceat(spectrum, BAND_EDGES.astype(int), 1)[:, :-1] + 1e-30
    decibels = 10 * np.log10(power / power.max())
    decibels[decibels < -DEPTH_DB] = np.nan
    texture = np.nan_to_num(np.sign(np.diff(np.diff(decibels, axis=0), axis=1)))
    total = power.sum(1)
    loudness = np.maximum(10 * np.log10(total / total.max()), -40)
    return np.append(np.round(2 * loudness), texture).astype(np.int8).tobytes()


def find_copies(
    recordings: Sequence[tuple[float, bytes]], others: Sequence[tuple[float, bytes]]
) -> Iterator[tuple[int, int]]:
    """The positions of each recording and of another that it is a copy of. Each is its seconds and its sketch."""
    order = sorted(
        (position for position, each in enumerate(others) if each[1]), key=lambda position: others[position][0]
    )
    others = [others[position] for position in order]
    lengths = np.array([seconds for seconds, _ in others])
    sketches = np.frombuffer(b"".join(each for _, each in others), np.int8).reshape(-1, FRAMES + TEXTURE_SIZE)
    loudness = sketches[:, :FRAMES] / np.float32(2)
    squares = np.square(loudness).sum(1)
    for position, (seconds, content) in enumerate(recordings):
        first, stop = np.searchsorted(lengths, [seconds - SAME_LENGTH, seconds + SAME_LENGTH])
        if first == stop or not content:
            continue
        own = np.frombuffer(content, np.int8)
        own_loudness = own[:FRAMES] / np.float32(2)
        distances = squares[first:stop] - 2 * (loudness[first:stop] @ own_loudness) + own_loudness @ own_loudness
        heard = min(FRAMES, seconds * RATE // FRAME)
        alike = first + np.flatnonzero(distances <= heard * MOST_LOUDNESS_ERROR**2)
        products = sketches[alike, FRAMES:] * own[FRAMES:]
        agreement, compared = products.sum(1), np.count_nonzero(products, 1)
        same = agreement > np.maximum(LEAST_AGREEMENT * compared, LEAST_DEVIATIONS * np.sqrt(compared))
        yield from ((position, order[other]) for other in alike[same])
