"""Remembers what `detect` has put into a table, so that a rerun can continue it and no row is lost."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from filelock import FileLock, Timeout

from mtda_sb.inference.detections import Detection
from mtda_sb.labels.records import Event
from mtda_sb.utils.errors import UserError, first_few
from mtda_sb.utils.files import cache_folder, new_file, sha256, write_text

logger = logging.getLogger(__name__)


class Entry(NamedTuple):
    """One finished recording, and one line of a journal."""

    job: str  # a hash of the model and the options, and after a space the shard
    name: str
    stamp: list[Any]  # the file's place, size and modification time
    duration: float
    events: list[Any]


def _stamp(path: Path) -> list[Any]:
    status = path.stat()
    return [path.absolute().as_uri(), status.st_size, status.st_mtime_ns]


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(encoding="ascii", errors="replace").splitlines()
    return []


def _entries(lines: Iterable[str]) -> dict[str, Entry]:
    entries = {}
    for line in lines:
        with suppress(ValueError, TypeError):  # a kill may have cut the line
            entry = Entry(*json.loads(line))
            entries[entry.name] = entry
    return entries


def refuse_to_replace(paths: Sequence[Path]) -> None:
    if paths:
        raise UserError(
            f"{first_few(paths)} would be replaced, but may be your own work: this model's detect did not write it, or "
            "it has been changed. Choose another place, or pass --overwrite."
        )


class Journal:
    """Locks a table while it is open. Three files in the cache folder belong to the table:

    - its entries, which change only once the table has been replaced;
    - the entries that were finished since then;
    - its hash. Without that, as when the cache has been emptied, the table counts as the user's own.
    """

    def __init__(self, output: Path, job: str, recordings: Mapping[str, Path], overwrite: bool) -> None:
        self._output, self._recordings, self._overwrite = output, recordings, overwrite
        self._job = job
        self._written = cache_folder() / "detect" / hashlib.sha256(output.resolve().as_uri().encode()).hexdigest()
        self._pending, self._hashes = self._written.with_suffix(".pending"), self._written.with_suffix(".sha256")
        self._entries: dict[str, Entry] = {}
        self.finished: dict[str, Detection] = {}  # the table's future content

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self._written.with_suffix(".lock"), timeout=0))
            except Timeout:
                raise UserError(
                    f"Another command is writing {self._output}. Wait for it, or choose another --output."
                ) from None
            except OSError:
                pass  # without a cache, whichever command ends second finds a table that is not its own, and stops
            self._check_table_is_ours()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def _has_rows(self) -> bool:
        return self._output.is_file() and self._output.stat().st_size > 0

    def _check_table_is_ours(self) -> None:
        if self._overwrite or not self._has_rows():
            return
        if sha256(self._output) not in _lines(self._hashes) or not self._lines_are_whole():
            refuse_to_replace([self._output])
        shard = self._job.partition(" ")[2]
        if shard and any(entry.job.partition(" ")[2] != shard for entry in _entries(_lines(self._written)).values()):
            raise UserError(f"{self._output} holds more than {shard}. Give each shard an --output of its own.")

    def _lines_are_whole(self) -> bool:
        lines = _lines(self._written) or _lines(self._pending)[1:]
        return 0 < len(lines) == sum(len(_entries([line])) for line in lines)

    def resume(self) -> None:
        """Take over what is finished. That includes recordings that this command does not name, so their rows stay."""
        written = _entries(_lines(self._written))
        for entry in written.values():
            if self._is_elsewhere(entry) or (entry.job != self._job and entry.name not in self._recordings):
                raise UserError(
                    f"{self._output} holds a {entry.name} from another folder, model or setting. "
                    "Choose another --output."
                )
        for entry in [*written.values(), *_entries(_lines(self._pending)).values()]:
            path = self._recordings.get(entry.name)
            unchanged = path is None or (path.exists() and entry.stamp == _stamp(path))
            same_file = entry.name not in written or written[entry.name].stamp[0] == entry.stamp[0]
            if entry.job == self._job and unchanged and same_file:
                self._keep(entry)

    def _is_elsewhere(self, entry: Entry) -> bool:
        path = self._recordings.get(entry.name)
        return path is not None and path.absolute().as_uri() != entry.stamp[0]

    def _keep(self, entry: Entry) -> None:
        self._entries[entry.name] = entry
        self.finished[entry.name] = Detection(entry.name, entry.duration, [Event(*event) for event in entry.events])

    def add(self, found: Detection) -> None:
        entry = Entry(self._job, found.name, _stamp(self._recordings[found.name]), found.duration, found.events)
        self._keep(entry)
        with suppress(OSError):  # without the note, a rerun only takes longer
            self._pending.parent.mkdir(parents=True, exist_ok=True)
            with self._pending.open("a", encoding="ascii") as file:
                file.write(f"\n{json.dumps(entry)}")

    def write_table(self, content: bytes, complete: bool) -> None:
        """Replace the table, unless the command has failed on some recordings and rows would go."""
        self._check_table_is_ours()  # it may have been edited meanwhile
        if not complete and self._has_rows():
            written = _entries(_lines(self._written))
            if lost := [
                name for name, entry in written.items() if name not in self._entries or self._is_elsewhere(entry)
            ]:
                logger.error(
                    "%s is left as it was, or it would lose the rows of %s. Repair or remove what could not be read, "
                    "and continue with --skip_finished.",
                    self._output,
                    first_few(lost),
                )
                return
        digest = hashlib.sha256(content).hexdigest()
        with suppress(OSError):  # both tables count as ours, so that a kill around the swap costs nothing
            write_text(self._hashes, "\n".join([*_lines(self._hashes)[-2:], digest]))
        with new_file(self._output) as partial:
            partial.write_bytes(content)
        try:
            write_text(self._written, "".join(f"{json.dumps(entry)}\n" for entry in self._entries.values()))
            write_text(self._hashes, digest)
            self._pending.unlink(missing_ok=True)
        except OSError:
            logger.warning("The cache %s cannot be written, so this table cannot be continued.", cache_folder())
            with suppress(OSError):
                self._hashes.unlink()
