"""The folders under recipes/: each prepares one corpus, and says what can be downloaded for it."""

import inspect
import runpy
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from mtda_sb.utils.errors import UserError, suggest
from mtda_sb.utils.files import cache_folder, shipped


def dataset_script(name: str) -> dict[str, Any]:
    """What the `prepare.py` of a shipped recipe, or of a folder of the user's, defines."""
    known = {script.parent.name: script for script in shipped("recipes").glob("*/prepare.py")}
    script = known.get(name, Path(name) / "prepare.py")
    if not script.is_file():
        raise UserError(f"There is no dataset {name!r}. {suggest(name, known)}")
    return runpy.run_path(str(script))


def locate_corpus(
    corpus: str | None, dataset: str, data_folder: str | None, sounds_folder: str | None
) -> tuple[Path, Path]:
    """The corpus file, and the folder that its paths start from. A dataset is prepared if need be."""
    folder = Path(data_folder).expanduser() if data_folder else None
    script = {} if corpus else dataset_script(dataset)
    prepare = script.get("prepare")
    if sounds_folder and (prepare is None or "sounds_folder" not in inspect.signature(prepare).parameters):
        raise UserError("--sounds_folder would have no effect. It belongs to the esc10 dataset.")
    if prepare is None:
        path = Path(corpus or "").expanduser()
        path = path / "corpus.yaml" if path.is_dir() else path
        return path, folder or path.parent
    extra = {"sounds_folder": Path(sounds_folder).expanduser()} if sounds_folder else {}
    with ExitStack() as stack:
        with suppress(OSError):  # runs that start together prepare it once, unless the cache cannot hold a lock
            stack.enter_context(FileLock(cache_folder() / f"{Path(dataset).name}.lock"))
        prepared = prepare(folder or Path("data", script.get("FOLDER", Path(dataset).name)), **extra)
    return prepared if isinstance(prepared, tuple) else (prepared, prepared.parent)
