"""Remembers what `detect` has put into a table, so that a rerun can continue it and never replaces another file."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from mtda_sb.data.labels import Event
from mtda_sb.errors import UserError
from mtda_sb.files import cache_folder, sha256, write_text
from mtda_sb.inference.detections import Detection


def _stamp(path: Path) -> list[object]:
    status = path.stat()
    return [path.absolute().as_uri(), status.st_size, status.st_mtime_ns]


def _place(output: Path) -> Path:
    return cache_folder() / "detect" / hashlib.sha256(output.absolute().as_uri().encode()).hexdigest()


class Journal:
    """One line per recording, in the cache folder. A line holds only for the same `job`: model and options.

    `finished` also has the recordings of earlier commands that this one does not name, so that their rows stay.
    """

    def __init__(self, output: Path, job: str, recordings: Mapping[str, Path], resume: bool) -> None:
        self._output, self._path = output, _place(output)
        self._recordings, self._job = recordings, hashlib.sha256(job.encode()).hexdigest()
        self.finished: dict[str, Detection] = {}
        text = self._path.read_text(encoding="ascii") if resume and self._path.exists() else ""
        text = text[: text.rfind("\n") + 1]  # a kill may have cut the last line
        entries = {entry[1]: entry for entry in map(json.loads, text.splitlines())}
        for job_hash, name, stamp, duration, events in entries.values():
            path = recordings.get(name)
            if path.absolute().as_uri() != stamp[0] if path else job_hash != self._job:
                raise UserError(
                    f"{output} holds a {name} from another folder, model or setting. Choose another --output."
                )
            if job_hash == self._job and (path is None or (path.exists() and stamp == _stamp(path))):
                self.finished[name] = Detection(name, duration, [Event(*event) for event in events])
        write_text(self._path, text)

    def add(self, found: Detection) -> None:
        entry = [self._job, found.name, _stamp(self._recordings[found.name]), found.duration, found.events]
        with self._path.open("a", encoding="ascii") as file:
            print(json.dumps(entry), file=file)

    def seal(self) -> None:
        """Note the table as it has been written."""
        if self._output.is_file():
            write_text(self._path.with_suffix(".sha256"), sha256(self._output))

    @staticmethod
    def may_replace(output: Path) -> bool:
        if not output.is_file() or not output.stat().st_size:
            return True
        note = _place(output).with_suffix(".sha256")
        return note.exists() and note.read_text(encoding="ascii") == sha256(output)
