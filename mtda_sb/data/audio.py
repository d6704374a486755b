"""Audio files as mono blocks at the model's sample rate."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from mtda_sb.data.names import AUDIO_SUFFIXES, UNREADABLE_SUFFIXES
from mtda_sb.errors import UserError
from mtda_sb.files import visible_files

BLOCK_SAMPLES = 2**18


def find_audio(folder: Path) -> dict[str, Path]:
    """The audio files under a folder, by their path within it.

    Formats that cannot be read are listed too, so that they are reported, unless a converted copy lies beside them.
    """
    files = [file for file in visible_files(folder) if file.suffix.lower() in AUDIO_SUFFIXES]
    converted = {file.with_suffix("") for file in files if file.suffix.lower() not in UNREADABLE_SUFFIXES}
    files = [f for f in files if f.suffix.lower() not in UNREADABLE_SUFFIXES or f.with_suffix("") not in converted]
    return dict(sorted((file.relative_to(folder).as_posix(), file) for file in files))


def open_audio(path: Path) -> soundfile.SoundFile:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    try:
        return soundfile.SoundFile(path)
    except UnicodeEncodeError:
        raise UserError(f"The name of {str(path)!r} is not UTF-8 text. Rename the file.") from None
    except soundfile.LibsndfileError as error:
        raise _unreadable(path, "it is empty" if path.stat().st_size == 0 else error.error_string) from None


def _unreadable(path: Path, reason: str) -> UserError:
    return UserError(f"Cannot read {path}: {reason.rstrip('.')}. Replace it, or convert it to WAV, FLAC, Ogg or MP3.")


def duration_of(path: Path) -> float:
    with open_audio(path) as file:
        return file.frames / file.samplerate


def read_blocks(file: soundfile.SoundFile) -> Iterator[np.ndarray]:
    """The rest of an open file as mono float32 blocks at its own rate."""
    path, total = Path(file.name), 0
    try:
        while len(block := file.read(BLOCK_SAMPLES, dtype="float32", always_2d=True)):
            total += len(block)
            yield to_mono(block, str(path))
    except soundfile.LibsndfileError as error:
        raise _unreadable(path, f"it is cut short or damaged ({error.error_string})") from None
    if total == 0:
        raise _unreadable(path, "it holds no samples")


def to_mono(samples: np.ndarray, name: str = "The audio") -> np.ndarray:
    """[samples] or [samples, channels] -> [samples] in float32. Integers are scaled to [-1, 1]."""
    if samples.ndim not in (1, 2):
        raise UserError(f"{name} has the shape {samples.shape}. Pass [samples] or [samples, channels].")
    if samples.dtype.kind in "iu":
        if samples.dtype.itemsize > 4:
            raise UserError(f"{name} holds 64-bit integers. Pass floats in [-1, 1], or 16-bit or 32-bit PCM.")
        half = 2 ** (8 * samples.dtype.itemsize - 1)
        samples = samples / half - (samples.dtype.kind == "u")
    if samples.ndim == 2:
        samples = sum(samples.T[1:], samples[:, 0]) / samples.shape[1]
    if not np.isfinite(samples).all():
        raise UserError(f"{name} holds NaN or infinite samples, which cannot be scored. Repair or export it again.")
    return samples.astype(np.float32, copy=False)


class Resampler:
    """Changes the rate of a mono stream. The output does not depend on how the input is cut."""

    def __init__(self, source_rate: int, target_rate: int) -> None:
        if not 1_000 <= source_rate <= 1_000_000:
            raise UserError(f"The sample rate {source_rate} Hz is outside the range of 1 kHz to 1 MHz.")
        self._stream = None if source_rate == target_rate else soxr.ResampleStream(source_rate, target_rate, 1)

    def push(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        return samples if self._stream is None else self._stream.resample_chunk(np.ascontiguousarray(samples), last)


def read_audio(path: Path, sample_rate: int, start: float = 0.0, end: float | None = None) -> np.ndarray:
    """A file, or the part between two times, as mono samples at `sample_rate`."""
    with open_audio(path) as file:
        first = min(round(start * file.samplerate), file.frames)
        file.seek(first)
        count = -1 if end is None else round(end * file.samplerate) - first
        samples = to_mono(file.read(count, dtype="float32", always_2d=True), str(path))
        return Resampler(file.samplerate, sample_rate).push(samples, last=True)
