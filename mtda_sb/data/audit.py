"""Decodes each audio file once, to learn its length, its content hash and whether it is whole."""

import hashlib
import re
import sqlite3
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from mtda_sb.data.audio import open_audio, read_blocks
from mtda_sb.errors import UserError
from mtda_sb.files import cache_folder

# libsndfile opens a WAV or AIFF file whose end is missing, and says so only in its log.
SHORT_DATA_CHUNK = re.compile(r"(?:data|SSND)\s*:\s*(\d+) \(should be (\d+)\)")
UNKNOWN_SIZE = 0x7FFFF000  # programs that write to a pipe put this, or more, in the header


class AudioFacts(NamedTuple):
    frames: int
    sample_rate: int
    digest: str  # of the decoded samples, so a lossless copy in another container has the same one

    @property
    def duration(self) -> float:
        return self.frames / self.sample_rate


def inspect_audio(path: Path) -> AudioFacts:
    with open_audio(path) as file:
        digest, frames = hashlib.sha256(), 0
        for block in read_blocks(file):
            digest.update(block.tobytes())
            frames += len(block)
        chunk = SHORT_DATA_CHUNK.search(file.extra_info)
        cut = chunk is not None and int(chunk[2]) + 16 < int(chunk[1]) < UNKNOWN_SIZE
        if cut or "lacks an end-of-stream" in file.extra_info or (frames < file.frames and file.format != "MP3"):
            raise UserError(f"{path} is cut short: its end is missing. Copy or download it again, or remove it.")
        return AudioFacts(frames, file.samplerate, digest.hexdigest()[:32])


def _inspect_or_explain(path: Path) -> AudioFacts | str:
    try:
        return inspect_audio(path)
    except UserError as error:
        return str(error)


def audit(paths: Iterable[Path]) -> dict[Path, AudioFacts | str]:
    """The facts of each file, or why it cannot be used. Facts are cached by size and modification time."""
    found: dict[Path, AudioFacts | str] = {}
    stamps: dict[Path, tuple[str, str]] = {}
    with closing(sqlite3.connect(cache_folder() / "audio.sqlite", timeout=120)) as cache:
        cache.execute("CREATE TABLE IF NOT EXISTS audio (path TEXT PRIMARY KEY, stamp TEXT, frames, rate, digest)")
        for path in paths:
            if not path.exists():
                found[path] = f"{path} is a link to nothing. Repair or remove it."
                continue
            status = path.stat()
            stamp = path.absolute().as_uri(), f"{status.st_size}:{status.st_mtime_ns}"
            row = cache.execute("SELECT frames, rate, digest FROM audio WHERE path = ? AND stamp = ?", stamp).fetchone()
            if row:
                found[path] = AudioFacts(*row)
            else:
                stamps[path] = stamp
        pending = list(stamps)
        progress = tqdm(total=len(pending), desc="Checking audio", unit="file", delay=2, leave=False, disable=None)
        with ThreadPoolExecutor() as pool, progress:
            for first in range(0, len(pending), 256):
                chunk = pending[first : first + 256]
                found.update(zip(chunk, pool.map(_inspect_or_explain, chunk), strict=True))
                rows = [(*stamps[path], *found[path]) for path in chunk if isinstance(found[path], AudioFacts)]
                with cache:
                    cache.executemany("INSERT OR REPLACE INTO audio VALUES (?, ?, ?, ?, ?)", rows)
                progress.update(len(chunk))
    return found
