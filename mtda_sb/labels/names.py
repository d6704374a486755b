"""Matching the names in label files to files on disk."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from mtda_sb.utils.errors import UserError, first_few

# Where a recording is there as one of these and in another format, this is the copy that someone converted.
CONVERTED_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64", ".rf64")
AUDIO_SUFFIXES = (
    *CONVERTED_SUFFIXES,
    *(".m4a", ".aac", ".wma", ".amr", ".wv", ".ape", ".mka", ".3gp", ".aifc", ".bwf", ".mp2", ".ac3"),
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mts"),
    *(".wac", ".w4v"),  # no open decoder reads these two; they are listed so that they are reported
)


def without_suffix(name: str) -> str:
    """The name without an audio extension. Other dots stay.

    >>> without_suffix("Y0_30.000_40.000.wav"), without_suffix("Y0_30.000_40.000")
    ('Y0_30.000_40.000', 'Y0_30.000_40.000')
    """
    return name[: name.rindex(".")] if name.lower().endswith(AUDIO_SUFFIXES) else name


def nfc(text: str) -> str:
    """The one Unicode form in which names are compared. macOS writes ö as o and a combining mark."""
    return unicodedata.normalize("NFC", text)


def _parts(name: str) -> list[str]:
    """The folders and the stem, innermost first."""
    parts = nfc(without_suffix(name)).casefold().replace("\\", "/").split("/")
    return [part for part in reversed(parts) if part not in ("", ".")] or [""]


def name_key(name: str) -> str:
    """What is left of a name without its folders, extension and case."""
    return _parts(name)[0]


def _extends(first: str, second: str) -> bool:
    """Whether the words of one folder name are all in the other."""
    words = [set(re.split(r"[\W_]+", name)) for name in (first, second)]
    return words[0] <= words[1] or words[1] <= words[0]


class NameIndex:
    """Finds a relative path by a name that may lack its extension or folders, or differ in case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)
        self._by_ending: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        self._depth: dict[str, int] = {}

    def _index_endings(self) -> None:
        """On the first name that is not exact. Most large tables have none."""
        for name in self._exact:
            parts = _parts(name)
            self._depth[name] = len(parts)
            self._folders.update(parts[1:2])
            for depth in range(1, len(parts) + 1):
                self._by_ending[tuple(parts[:depth])].append(name)

    def find_start_of(self, name: str) -> str | None:
        """The one path whose name starts `name`, as that of a.wav starts a_labels and a.BirdNET.selection.table.

        A suffix that starts with a digit is no suffix: a_2 labels another recording than a.
        """
        folder, _, stem = name.rpartition("/")
        starts = (f"{folder}/{stem[: mark.start()]}" for mark in re.finditer(r"(?<=[^\W_]|\))[\W_]+(?=[^\W\d_])", stem))
        found = sorted({path for start in starts if (path := self.find(start.removeprefix("/")))})
        if len(found) > 1:
            raise UserError(f"{name} could label {' or '.join(found)}. Give it exactly its recording's name.")
        return found[0] if found else None

    def find(self, name: str, any_folder: bool = False) -> str | None:
        """The one path that `name` means, or None.

        Where both have a folder, they must agree, so that site_a/0600 is never taken for site_b/0600. One may
        extend the other, as in soft_labels_park/ and park/. With `any_folder`, an unknown folder is ignored.
        """
        if name in self._exact:
            return name
        if not self._depth:
            self._index_endings()
        parts = _parts(name)
        for depth in range(len(parts), 0, -1):
            found = self._by_ending.get(tuple(parts[:depth]), [])
            whole = [path for path in found if self._depth[path] == depth]
            if whole or depth == len(parts):
                found = whole or found
            elif depth > 1 or parts[1] in self._folders:
                continue
            elif not any_folder:
                found = [path for path in found if _extends(parts[1], _parts(path)[1])]
            if len(found) > 1:
                found = [path for path in found if without_suffix(path) == without_suffix(name)] or found
                found = [path for path in found if path.rpartition("/")[2] == name] or found
            if len(found) > 1:
                raise UserError(f"{name} could mean {first_few(sorted(found))}. Write its folder and extension.")
            if found:
                return found[0]
        return None
