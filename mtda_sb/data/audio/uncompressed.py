"""WAV, AIFF, AU and CAF through libsndfile, which seeks in them fastest and knows their old codecs best."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile

BLOCK_SAMPLES = 2**18
MAGIC = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b".snd", b"dns.", b"caff")
# libsndfile opens a file whose end is missing, and gives the two sizes in bytes only in its log.
SHORT_FILE = re.compile(r"(?:data|SSND|riff|Riff size|Data Size)\s*:\s*(\d+) \(should be (\d+)\)")
UNKNOWN_SIZE = range(0x7FFFF000, 0x80000100), range(0xFFFFFF00, 2**32)  # what programs that write to a pipe state
LONGEST_PADDING = 1024  # bytes after the samples that are taken for padding or a tag, whatever they hold


class WavHeader(NamedTuple):
    codec: int = 1  # the format tag
    stale: bool = False  # more samples follow than it says, as when a recorder loses power


def read_wav_header(file: BinaryIO) -> WavHeader:
    """Walk the chunks of a RIFF file as far as its samples."""
    file_size, position, codec = file.seek(0, 2), 12, 1
    while position + 10 <= file_size:
        file.seek(position)
        name, size, first_field = struct.unpack("<4sIH", file.read(10))
        position += 8 + size
        if name == b"data":
            return WavHeader(codec, _samples_follow(file, position, file_size))
        if name == b"fmt ":
            codec = first_field
        position += size % 2
    return WavHeader(codec)


def _samples_follow(file: BinaryIO, position: int, file_size: int) -> bool:
    if file_size - position <= LONGEST_PADDING:
        return False
    file.seek(position)
    following = file.read(LONGEST_PADDING)
    file.seek(-LONGEST_PADDING, 2)
    if not any(following + file.read()):
        return False
    chunk = following.removeprefix(b"\0")
    name, size = struct.unpack_from("<4sI", chunk)
    is_chunk = re.fullmatch(rb"[\w ]{4}", name) and size <= file_size - position
    return not (is_chunk or chunk.startswith((b"ID3", b"APETAGEX")))


class UncompressedDecoder:
    errors = soundfile.LibsndfileError
    packet_digest = None

    def __init__(self, path: Path) -> None:
        self._file = soundfile.SoundFile(path)
        self.sample_rate, self.channels = self._file.samplerate, self._file.channels
        self.seek_points: list[tuple[int, int, int]] = []
        self.lacks_its_end = False

    @property
    def promised_seconds(self) -> float:
        seconds = self._file.frames / self.sample_rate
        sizes = SHORT_FILE.search(self._file.extra_info)
        if sizes is None or any(int(sizes[1]) in unknown for unknown in UNKNOWN_SIZE):
            return seconds
        return seconds * int(sizes[1]) / max(int(sizes[2]), 1)

    def blocks(self) -> Iterator[np.ndarray]:
        while len(block := self._read(BLOCK_SAMPLES)):
            yield block

    def read(self, first: int, count: int, seek_points: np.ndarray) -> np.ndarray:
        if self._file.seekable():
            self._file.seek(first)
        else:  # G.721 and its kin carry state from the start of the file
            for start in range(0, first, BLOCK_SAMPLES):
                self._read(min(BLOCK_SAMPLES, first - start))
        return self._read(count)

    def _read(self, count: int) -> np.ndarray:
        return self._file.read(count, dtype="float32", always_2d=True)

    def close(self) -> None:
        self._file.close()
