"""Matching the names in label files to files on disk."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from mtda_sb.errors import UserError, some

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64", ".rf64")


def without_suffix(name: str) -> str:
    """The name without an audio extension. Other dots stay.

    >>> without_suffix("Y0_30.000_40.000.wav"), without_suffix("Y0_30.000_40.000")
    ('Y0_30.000_40.000', 'Y0_30.000_40.000')
    """
    return name[: name.rindex(".")] if name.lower().endswith(AUDIO_SUFFIXES) else name


def _parts(name: str) -> list[str]:
    """The folders and the stem, innermost first."""
    parts = unicodedata.normalize("NFC", without_suffix(name)).casefold().replace("\\", "/").split("/")
    return [part for part in reversed(parts) if part not in ("", ".")] or [""]


class NameIndex:
    """Finds a relative path by a name that may lack its extension or folders, or differ in case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)
        self._by_ending: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in self._exact:
            parts = _parts(name)
            for depth in range(1, len(parts) + 1):
                self._by_ending[tuple(parts[:depth])].append(name)

    def find(self, name: str, any_folder: bool = False) -> str | None:
        """The one path that `name` means, or None. Their folders must agree unless `any_folder` is set."""
        if name in self._exact:
            return name
        parts = _parts(name)
        for depth in range(len(parts), 0, -1):
            found = self._by_ending.get(tuple(parts[:depth]), [])
            whole = [path for path in found if len(_parts(path)) == depth]
            found = whole or (found if depth == len(parts) or any_folder else [])
            found = [path for path in found if without_suffix(path) == without_suffix(name)] or found
            found = [path for path in found if path.rpartition("/")[2] == name] or found
            if len(found) > 1:
                raise UserError(f"{name} could mean {some(sorted(found))}. Write its folder and extension.")
            if found:
                return found[0]
        return None
