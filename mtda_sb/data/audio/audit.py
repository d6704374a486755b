"""Decodes each audio file once, to learn its length, its content and whether it is whole."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from mtda_sb.data.audio.copies import SKETCHED_SECONDS, sketch
from mtda_sb.data.audio.reading import AudioFile, AudioLayout, open_audio
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import cache_folder

logger = logging.getLogger(__name__)
TABLE = "facts_2"  # the number changes with what a row means
FILES_AT_ONCE = 256


class AudioFacts(NamedTuple):
    layout: AudioLayout
    digest: str  # the same for a lossless copy in another container
    sketch: bytes = b""  # alike for any copy; see `copies`
    warning: str = ""

    @property
    def duration(self) -> float:
        return self.layout.frames / self.layout.sample_rate


def inspect_audio(file: AudioFile) -> AudioFacts:
    digest, opening, frames = hashlib.sha256(), [], 0
    with open_audio(file) as reader:
        sketched = round(SKETCHED_SECONDS * reader.sample_rate) + reader.sample_rate // 10
        for block in reader.blocks():
            digest.update(block.tobytes())
            if frames < sketched:
                opening.append(block[: sketched - frames])
            frames += len(block)
        content = reader.lossy_digest or digest.hexdigest()
    return AudioFacts(reader.layout, content[:32], sketch(np.concatenate(opening), reader.sample_rate), reader.warning)


def _inspect_or_explain(file: AudioFile) -> AudioFacts | str:
    try:
        return inspect_audio(file)
    except UserError as error:
        return str(error)


class _FactCache:
    """Facts by file, size and modification time. A cache that is damaged or full only costs time."""

    def __init__(self) -> None:
        self._path, self._usable = cache_folder() / "audio.sqlite", True

    def _execute(self, statement: str, rows: Iterable[tuple[Any, ...]]) -> list[Any]:
        if not self._usable:
            return []
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
                columns = "stamp, frames, rate, seek_points, cancel, digest, sketch, warning"
                database.execute(f"CREATE TABLE IF NOT EXISTS {TABLE} (file TEXT PRIMARY KEY, {columns})")
                return [database.execute(statement, row).fetchone() for row in rows]
        except (sqlite3.Error, OSError) as error:
            logger.warning("The cache %s cannot be used (%s), so audio is checked anew.", self._path, error)
            self._usable = False
            if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                with suppress(OSError):
                    self._path.unlink()
            return []

    def get(self, keys: Mapping[AudioFile, tuple[str, str]]) -> dict[AudioFile, AudioFacts]:
        rows = self._execute(f"SELECT * FROM {TABLE} WHERE file = ? AND stamp = ?", keys.values())
        found = zip(keys, rows, strict=False)
        return {file: AudioFacts(AudioLayout(*row[2:6]), *row[6:]) for file, row in found if row}

    def put(self, facts: Mapping[tuple[str, str], AudioFacts]) -> None:
        rows = [(*key, *each.layout, *each[1:]) for key, each in facts.items()]
        self._execute(f"INSERT OR REPLACE INTO {TABLE} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)


def _cache_key(file: AudioFile) -> tuple[str, str]:
    status = file.path.stat()
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{file.allow_truncated}"
    return f"{file.path.absolute().as_uri()}#{file.channel}", stamp


def audit(files: Iterable[AudioFile]) -> dict[AudioFile, AudioFacts | str]:
    """The facts of each file, or why it cannot be used."""
    found: dict[AudioFile, AudioFacts | str] = {}
    keys = {}
    for file in files:
        if file.path.exists():
            keys[file] = _cache_key(file)
        else:
            found[file] = f"{file.path} is a link to nothing. Repair or remove it."
    cache = _FactCache()
    found.update(cache.get(keys))
    pending = [file for file in keys if file not in found]
    progress = tqdm(total=len(pending), desc="Checking audio", unit="file", delay=2, leave=False, disable=None)
    with ThreadPoolExecutor() as pool, progress:
        for first in range(0, len(pending), FILES_AT_ONCE):
            chunk = pending[first : first + FILES_AT_ONCE]
            found.update(zip(chunk, pool.map(_inspect_or_explain, chunk), strict=True))
            cache.put({keys[file]: facts for file in chunk if isinstance(facts := found[file], AudioFacts)})
            progress.update(len(chunk))
    return found


def facts_of(file: AudioFile) -> AudioFacts:
    facts = audit([file])[file]
    if isinstance(facts, str):
        raise UserError(facts)
    return facts
