"""An output folder belongs to one run: one process at a time, and one model, corpus and class list."""

import logging
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mtda_sb.config.run_recipe import FIRST_STAGE, RECIPE_FILE, RUN_FILE
from mtda_sb.migrations import FORMAT_VERSION, check_version
from mtda_sb.utils.errors import UserError, first_few
from mtda_sb.utils.files import read_json, restore_folder, write_json

RESULTS_FILE, REPORT_FILE = "results.json", "report.html"
OUTPUTS = ("model", "scores", RECIPE_FILE, RESULTS_FILE, REPORT_FILE)


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Lock the folder, and copy the log into it. The system frees the lock if the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0, preserve_lock_file=True)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another run is using {folder}. Wait for it, or choose another --output_folder.") from None
    restore_folder(folder / "model")
    handler = logging.FileHandler(folder / "log.txt", encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.getLogger("mtda_sb").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("mtda_sb").removeHandler(handler)
        handler.close()
        lock.release()


def checkpoint_folder(folder: Path) -> Path | None:
    """The recipe names it. Only one that holds a checkpoint is found."""
    return next((checkpoint.parent for checkpoint in sorted(folder.glob("*/CKPT*"))), None)


def has_begun(folder: Path) -> bool:
    return (folder / "model").exists() or checkpoint_folder(folder) is not None


def earlier_results(folder: Path) -> dict[str, Any]:
    return read_json(folder / RESULTS_FILE) if (folder / RESULTS_FILE).exists() and (folder / "model").exists() else {}


def read_record(folder: Path) -> dict[str, Any]:
    record = {"format_version": 1} | read_json(folder / RUN_FILE)  # which did not name its version
    check_version(record["format_version"], folder / RUN_FILE)
    return record


def record_if_begun(folder: Path) -> dict[str, Any] | None:
    return read_record(folder) if (folder / RUN_FILE).exists() and has_begun(folder) else None


def refuse_foreign_files(folder: Path) -> None:
    if not (folder / RUN_FILE).exists():
        ours = [RECIPE_FILE] if (folder / FIRST_STAGE / RUN_FILE).exists() else []
        foreign = [name for name in OUTPUTS if (folder / name).exists() and name not in ours]
        if saved := checkpoint_folder(folder):
            foreign.append(saved.name)
        if foreign:
            raise UserError(
                f"{folder} holds {first_few(foreign)}, which no run here wrote. Choose another --output_folder."
            )


def register(folder: Path, record: Mapping[str, Any], changes: Callable[[Mapping[str, Any]], list[str]]) -> None:
    """Record what this run is, or stop if the folder holds the work of another. `changes` compares an old record."""
    refuse_foreign_files(folder)
    if has_begun(folder) and (lines := changes(read_record(folder))):
        listing = first_few((f"  {line}" for line in lines), 12, "\n")
        raise UserError(
            f"{folder} holds another run:\n{listing}\nChoose another --output_folder, or delete this one. "
            f"To continue it with its own settings: mtda-sb train {shlex.quote(str(folder / RECIPE_FILE))}"
        )
    write_json(folder / RUN_FILE, {"format_version": FORMAT_VERSION, **record})


def read_run(folder: Path) -> dict[str, Any]:
    restore_folder(folder / "model")
    if not (folder / RUN_FILE).exists() or not (folder / "model").exists():
        raise UserError(f"{folder} is not a finished run. Pass the output folder of `mtda-sb train`.")
    return read_record(folder)
