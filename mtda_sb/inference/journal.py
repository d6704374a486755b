"""Remembers the recordings that a `detect` command has finished, so that a rerun can skip them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from mtda_sb.data.labels import Event
from mtda_sb.files import cache_folder
from mtda_sb.inference.detections import Detection


def _stamp(path: Path) -> list[object]:
    status = path.stat()
    return [path.absolute().as_uri(), status.st_size, status.st_mtime_ns]


class Journal:
    """One line per recording, in the cache folder. It holds only for the same `job`: model and options."""

    def __init__(self, output: Path, job: str, recordings: Mapping[str, Path], resume: bool) -> None:
        self._recordings, self._job = recordings, hashlib.sha256(job.encode()).hexdigest()
        self._path = cache_folder() / "detect" / hashlib.sha256(output.absolute().as_uri().encode()).hexdigest()
        self._path.parent.mkdir(exist_ok=True)
        self.finished: dict[str, Detection] = {}
        lines = (
            self._path.read_text(encoding="ascii").splitlines(keepends=True) if resume and self._path.exists() else []
        )
        lines = [line for line in lines if line.endswith("\n")]  # a kill may have cut the last one
        self._path.write_text("".join(lines), encoding="ascii")
        for job_hash, name, stamp, duration, events in map(json.loads, lines):
            if (
                job_hash == self._job
                and name in recordings
                and recordings[name].exists()
                and stamp == _stamp(recordings[name])
            ):
                self.finished[name] = Detection(name, duration, [Event(*event) for event in events])

    def add(self, found: Detection) -> None:
        with self._path.open("a", encoding="ascii") as file:
            print(
                json.dumps([self._job, found.name, _stamp(self._recordings[found.name]), found.duration, found.events]),
                file=file,
            )
