"""Where the package's files are, how text is read, and writes that never leave half a result."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mtda_sb.utils.errors import UserError

MIB = 2**20


def shipped(folder: str) -> Path:
    """`hparams` or `recipes`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def cache_folder() -> Path:
    """The folder for results that can be computed again. It may be missing, full or read-only."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mtda_sb"
    return Path(os.environ.get("MTDA_SB_CACHE") or default)


def read_text(path: Path, limit: int = 256 * MIB) -> str:
    """A file of at most `limit` bytes in UTF-8, UTF-16 or Windows-1252, with line feeds for its line ends."""
    from bs4 import UnicodeDammit  # a tenth of a second, which `detect` can do without

    try:
        if path.stat().st_size > limit:
            raise UserError(f"{path} is larger than the limit of {limit // MIB} MiB. Split it into several files.")
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
        return text.replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def visible_files(folder: Path) -> list[Path]:
    """Every file under the folder, through links too, except hidden ones."""
    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and not real.is_relative_to((real / name).resolve())
        ]
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    return found


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise UserError(f"{path} cannot be read: its JSON is nested too deeply, or holds a giant number.") from None


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block ends without an error."""
    if path.exists() and not path.is_file() and not path.is_dir():  # a pipe or a device, such as /dev/stdout
        yield path
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def restore_folder(path: Path) -> None:
    """Put a folder back that `new_folder` had moved aside when its process was killed."""
    previous = path.resolve().with_name(f".{path.resolve().name}.previous")
    if previous.exists() and not path.exists():
        previous.rename(path.resolve())


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `path` once the block has ended and its files are on disk."""
    path = path.resolve()
    partial, previous = path.with_name(f".{path.name}.partial"), path.with_name(f".{path.name}.previous")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        for file in partial.iterdir():
            if file.is_file():
                _flush(file)
        if path.exists():
            shutil.rmtree(previous, ignore_errors=True)
            path.rename(previous)
        partial.rename(path)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def require_empty(folder: Path) -> None:
    """Refuse an output folder that would replace something of the user's."""
    if folder.resolve() == Path.cwd():
        raise UserError("The output folder cannot be the working folder. Name a new folder inside it.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not empty. Choose another output folder, or remove it.")


def write_text(path: Path, text: str) -> None:
    with new_file(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
