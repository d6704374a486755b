"""YAML files that hold only text, lists and mappings: corpus files and study files."""

import math
from collections.abc import Collection
from contextlib import suppress
from itertools import chain
from pathlib import Path

import yaml

from mtda_sb.utils.errors import UserError, suggest
from mtda_sb.utils.files import MIB, read_text

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
MAX_DEPTH, MAX_NODES = 50, 1_000_000


def compose(text: str, origin: object) -> yaml.Node | None:
    """Parse YAML into nodes without building any object."""
    try:
        node = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "Indent with spaces, close every bracket, and put text with special characters in 'single quotes'."
        raise UserError(f"{origin}{line}: not valid YAML ({error.problem}). {hint}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{origin} is not valid YAML, or is nested too deeply ({error}).") from None
    _check_size([] if node is None else [node], origin)
    return node


def _check_size(level: list[yaml.Node], origin: object) -> None:
    """With anchors, a few lines can stand for endless or countless nodes."""
    room = MAX_NODES
    for _ in range(MAX_DEPTH):
        parents, level = level, []
        for parent in parents:
            if isinstance(parent, yaml.SequenceNode):
                level += parent.value
            elif isinstance(parent, yaml.MappingNode):
                level += chain.from_iterable(parent.value)
            if len(level) > room:
                raise UserError(f"{origin} stands for more than {MAX_NODES:,} values, the limit.")
        room -= len(level)
    if level:
        raise UserError(f"{origin} is nested too deeply. The limit is {MAX_DEPTH} levels.")


class Entry:
    """A node with its place in the file. Scalars stay text, so `no`, `1` and `007` can be names."""

    def __init__(self, node: yaml.Node, path: Path) -> None:
        self.node, self.path = node, path
        if node.tag.startswith("!") or "python/" in node.tag:
            raise self.error(f"this file is plain YAML and cannot hold the tag {node.tag}.")

    @classmethod
    def read(cls, path: Path) -> "Entry":
        node = compose(read_text(path, MIB), path)
        if node is None:
            raise UserError(f"{path} is empty.")
        return cls(node, path)

    def error(self, message: str) -> UserError:
        return UserError(f"{self.path}, line {self.node.start_mark.line + 1}: {message}")

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def mapping(self, keys: Collection[str] | None = None) -> dict[str, "Entry"]:
        """The entries by name. With `keys`, names are matched in any case and no others are allowed."""
        if self.node.tag.endswith(":null"):
            return {}
        if not self.is_mapping:
            raise self.error("expected `name: value` pairs here, with a space after each colon.")
        entries: dict[str, Entry] = {}
        for key_node, value in self.node.value:
            key = Entry(key_node, self.path)
            name = key.text() if keys is None else key.text().lower()
            if keys is not None and name not in keys:
                raise key.error(f"unknown key {key.text()!r}. {suggest(name, keys)}")
            if name in entries:
                raise key.error(f"{name!r} stands twice. Remove or rename one.")
            entries[name] = Entry(value, self.path)
        return entries

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode) or not self.node.value.strip():
            raise self.error("expected one value here.")
        return self.node.value.strip()

    def name(self) -> str:
        """Text that names something. An unquoted null does not."""
        if self.node.tag.endswith(":null"):
            raise self.error("expected a name here, not null. For a class of that name, write 'null' in quotes.")
        return self.text()

    def texts(self) -> list[str]:
        if not self.is_list:
            raise self.error("expected a list here, such as [first, second].")
        return [Entry(node, self.path).text() for node in self.node.value]

    def one_or_more(self) -> list[str]:
        return self.texts() if self.is_list else [self.name()]

    def choice(self, options: Collection[str]) -> str:
        if self.text().lower() not in list(options):
            raise self.error(f"expected one of {', '.join(map(repr, options))}, not {self.text()!r}.")
        return self.text().lower()

    def positive(self) -> float:
        with suppress(ValueError):
            if 0 < (value := float(self.text())) < math.inf:
                return value
        raise self.error(f"expected a number above 0, such as 0.1, not {self.text()!r}.")

    def flag(self) -> bool:
        if self.text().lower() not in BOOLEANS:
            raise self.error(f"expected true or false, not {self.text()!r}.")
        return BOOLEANS[self.text().lower()]

    def count(self, least: int = 1) -> int:
        if not self.text().isdecimal() or int(self.text()) < least:
            raise self.error(f"expected a whole number of at least {least}, not {self.text()!r}.")
        return int(self.text())

    def share(self) -> float:
        with suppress(ValueError):
            if 0 < (value := float(self.text())) < 1:
                return value
        raise self.error(f"expected a share between 0 and 1, such as 0.1, not {self.text()!r}.")

    def location(self, root: Path) -> Path:
        return root / Path(self.text().replace("\\", "/")).expanduser()
