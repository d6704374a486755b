"""An output folder belongs to one run: one process at a time, and one model, corpus and class list."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mtda_sb.errors import UserError, some
from mtda_sb.files import read_json, write_json

RUN_FILE, RECIPE_FILE, RESULTS_FILE = "run.json", "hyperparams.yaml", "results.json"
OUTPUTS = ("model", "scores", "checkpoints", RECIPE_FILE, RESULTS_FILE, "report.html")


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Lock the folder, and copy the log into it. The system frees the lock if the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0, preserve_lock_file=True)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another run is using {folder}. Wait for it, or choose another --output_folder.") from None
    handler = logging.FileHandler(folder / "log.txt", encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.getLogger("mtda_sb").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("mtda_sb").removeHandler(handler)
        handler.close()
        lock.release()


def _flat(value: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(value, Mapping):
        return {prefix: value}
    return {name: leaf for key, item in value.items() for name, leaf in _flat(item, f"{prefix} {key}".strip()).items()}


def has_begun(folder: Path) -> bool:
    return (folder / "model").exists() or any(folder.glob("checkpoints/CKPT*"))


def earlier_results(folder: Path) -> dict[str, Any]:
    return read_json(folder / RESULTS_FILE) if (folder / RESULTS_FILE).exists() and (folder / "model").exists() else {}


def register(folder: Path, identity: Mapping[str, Any], places: Mapping[str, Any]) -> None:
    """Record what this run is, or stop if the folder holds the work of another. `places` may change freely."""
    if not (folder / RUN_FILE).exists():
        if foreign := [name for name in OUTPUTS if (folder / name).exists()]:
            raise UserError(f"{folder} holds {some(foreign)}, which no run here wrote. Choose another --output_folder.")
    elif has_begun(folder):
        old, new = _flat(read_json(folder / RUN_FILE)["identity"]), _flat(identity)
        changes = [
            f"  {key}: was {old.get(key, 'not set')}, is now {new.get(key, 'not set')}"
            for key in new | old
            if old.get(key) != new.get(key) and (key in old or not key.startswith("setting "))  # a later release's key
        ]
        if changes:
            listing = some(changes, 12, "\n")
            raise UserError(
                f"{folder} holds another run:\n{listing}\nChoose another --output_folder, or delete this one."
            )
    write_json(folder / RUN_FILE, {"identity": identity, **places})


def read_run(folder: Path) -> dict[str, Any]:
    if not (folder / RUN_FILE).exists() or not (folder / "model").exists():
        raise UserError(f"{folder} is not a finished run. Pass the output folder of `mtda-sb train`.")
    return read_json(folder / RUN_FILE)
