"""The one way to read an audio file. `check`, training and `detect` all take it, so they refuse the same files."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from mtda_sb.data.audio.channels import Mixer, mean_of_channels, pick_channel
from mtda_sb.data.audio.compressed import CompressedDecoder
from mtda_sb.data.audio.uncompressed import MAGIC, UncompressedDecoder, WavHeader, read_wav_header
from mtda_sb.labels.names import AUDIO_SUFFIXES, CONVERTED_SUFFIXES
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import visible_files

STREAMS_IN_WAV = (0x31, 0x50, 0x55, 0xFF, 0x2000)  # the format tags of GSM, MP2, MP3, AAC and AC-3
EXCERPT_BLOCK = 2**21  # samples
MOST_MISSING_SECONDS, MOST_MISSING_SHARE = 0.1, 0.02  # a header may count itself, or an encoder's padding


class AudioFile(NamedTuple):
    """A file, and how to read it."""

    path: Path
    channel: int | None = None  # counted from 1; None mixes all
    allow_truncated: bool = False


class AudioLayout(NamedTuple):
    """What one pass over a file learns, and `AudioReader.read` needs to take any part of it exactly."""

    frames: int
    sample_rate: int
    seek_points: bytes = b""  # see CompressedDecoder
    channels_cancel: bool = False


class Excerpt(NamedTuple):
    """The part of a file between two times."""

    file: AudioFile
    layout: AudioLayout
    start: float
    end: float

    def blocks(self) -> Iterator[np.ndarray]:
        first, stop = (round(time * self.layout.sample_rate) for time in (self.start, self.end))
        for position in range(first, stop, EXCERPT_BLOCK):
            yield read_samples(self.file, self.layout, position, min(EXCERPT_BLOCK, stop - position))


def find_audio(folder: Path) -> dict[str, Path]:
    """The audio files under a folder, by their path within it. Of `a.m4a` and a converted `a.wav`, the latter."""
    files = [file for file in visible_files(folder) if file.suffix.lower() in AUDIO_SUFFIXES]
    converted = {file.with_suffix("") for file in files if file.suffix.lower() in CONVERTED_SUFFIXES}
    files = [f for f in files if f.suffix.lower() in CONVERTED_SUFFIXES or f.with_suffix("") not in converted]
    return dict(sorted((file.relative_to(folder).as_posix(), file) for file in files))


def check_sample_rate(sample_rate: int, name: object = "The audio") -> None:
    if not 1_000 <= sample_rate <= 1_000_000:
        raise UserError(f"{name} has a sample rate of {sample_rate} Hz, outside the range of 1 kHz to 1 MHz.")


class AudioReader:
    """An open file. Use either `blocks` or `read`, once."""

    def __init__(self, file: AudioFile, decoder: CompressedDecoder | UncompressedDecoder, stale: bool) -> None:
        check_sample_rate(decoder.sample_rate, file.path)
        self.file, self.sample_rate, self.frames = file, decoder.sample_rate, 0
        self.warning = f"{file.path} holds more audio than its header says. All of it is read." if stale else ""
        self._decoder, self._mixer = decoder, Mixer(decoder.sample_rate, file.channel, str(file.path))

    def blocks(self) -> Iterator[np.ndarray]:
        """The whole file as mono float32 at its own rate. A file that is cut short raises at its end."""
        for block in self._decoder.blocks():
            self.frames += len(block)
            yield self._mixer.push(block)
        yield self._mixer.push(np.zeros(0, np.float32), last=True)
        if not self.frames:
            raise _unreadable(self.file.path, "it holds no samples")
        self._check_length()

    def _check_length(self) -> None:
        seconds, promised = self.frames / self.sample_rate, self._decoder.promised_seconds
        if promised - seconds > min(MOST_MISSING_SECONDS, MOST_MISSING_SHARE * promised):
            fault = f"{self.file.path} holds {round(seconds, 2):g} s, but its header says {round(promised, 2):g} s."
        elif self._decoder.lacks_its_end:
            fault = f"{self.file.path} breaks off after {round(seconds, 2):g} s."
        else:
            return
        if not self.file.allow_truncated:
            raise UserError(
                f"{fault} If it was cut short, copy it again. To use what is there, add `allow_truncated: true` to "
                "its source in the corpus file, or pass --allow_truncated to detect."
            )
        self.warning = f"{fault} What is there is used."

    @property
    def layout(self) -> AudioLayout:
        """Known once `blocks` has ended."""
        seek_points = np.array(self._decoder.seek_points, "<i8").tobytes()
        return AudioLayout(self.frames, self.sample_rate, seek_points, self._mixer.cancelled)

    @property
    def lossy_digest(self) -> str | None:
        """Known once `blocks` has ended. None for a lossless file, which is known by its samples."""
        packets = self._decoder.packet_digest
        return packets and hashlib.sha256(f"{packets} {self.file.channel}".encode()).hexdigest()

    def read(self, layout: AudioLayout, first: int, count: int) -> np.ndarray:
        """The samples that `blocks` gives from `first` on, or as many of them as the file has."""
        first, stop = min(first, layout.frames), min(first + count, layout.frames)
        seek_points = np.frombuffer(layout.seek_points, "<i8").reshape(-1, 3)
        if not layout.channels_cancel:
            samples = self._decoder.read(first, stop - first, seek_points)
            return mean_of_channels(pick_channel(samples, self.file.channel, str(self.file.path)))
        start, end = first - first % self._mixer.stretch, min(stop + -stop % self._mixer.stretch, layout.frames)
        mono = self._mixer.push(self._decoder.read(start, end - start, seek_points), last=True)
        return mono[first - start : stop - start]


def _unreadable(path: Path, reason: str) -> UserError:
    return UserError(f"Cannot read {path}: {reason.rstrip('.')}. Replace it, or convert it to WAV or FLAC.")


@contextmanager
def open_audio(audio: Path | AudioFile) -> Iterator[AudioReader]:
    """The file's first bytes decide on the decoder, whatever its extension."""
    file = audio if isinstance(audio, AudioFile) else AudioFile(audio)
    path = file.path
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    decoder: CompressedDecoder | UncompressedDecoder | None = None
    try:
        str(path).encode()
        with path.open("rb") as content:
            magic = content.read(4)
            header = read_wav_header(content) if magic == b"RIFF" else WavHeader()
            is_video = magic == b"RIFF" and content.seek(8) and content.read(4) != b"WAVE"
        if not magic:
            raise _unreadable(path, "it is empty")
        if magic in MAGIC and not (is_video or header.stale or header.codec in STREAMS_IN_WAV):
            decoder = UncompressedDecoder(path)
        else:
            decoder = CompressedDecoder(path, ignore_length=header.stale)
        yield AudioReader(file, decoder, header.stale)
    except UnicodeEncodeError:
        raise UserError(f"The name of {str(path)!r} is not UTF-8 text. Rename the file.") from None
    except (UncompressedDecoder.errors, *CompressedDecoder.errors, OSError) as error:
        reason = getattr(error, "error_string", None) or getattr(error, "strerror", None) or str(error)
        raise _unreadable(path, f"it is damaged, or of an unknown kind ({reason.rstrip('.')})") from None
    finally:
        if decoder is not None:
            decoder.close()


class Resampler:
    """Changes the rate of a mono stream. The output does not depend on how the input is cut."""

    def __init__(self, source_rate: int, target_rate: int) -> None:
        check_sample_rate(source_rate)
        self._stream = None if source_rate == target_rate else soxr.ResampleStream(source_rate, target_rate, 1)

    def push(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        return samples if self._stream is None else self._stream.resample_chunk(np.ascontiguousarray(samples), last)


def read_audio(audio: Path | AudioFile, sample_rate: int) -> np.ndarray:
    """A whole file as mono samples at `sample_rate`."""
    with open_audio(audio) as reader:
        samples = np.concatenate(list(reader.blocks()))
    return Resampler(reader.sample_rate, sample_rate).push(samples, last=True)


def read_samples(file: AudioFile, layout: AudioLayout, first: int, count: int) -> np.ndarray:
    """A part of a file, at its own rate."""
    with open_audio(file) as reader:
        return reader.read(layout, first, count)


def read_excerpt(file: AudioFile, layout: AudioLayout, sample_rate: int, start: float, end: float) -> np.ndarray:
    """The part between two times, at `sample_rate`."""
    rate = layout.sample_rate
    samples = read_samples(file, layout, round(start * rate), round((end - start) * rate))
    return Resampler(rate, sample_rate).push(samples, last=True)
