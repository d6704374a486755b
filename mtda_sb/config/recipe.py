"""A HyperPyYAML document that is held as nodes, so that keys can be replaced before anything is built."""

import copy
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from hyperpyyaml import load_hyperpyyaml

from mtda_sb.migrations import upgrade_recipe
from mtda_sb.utils.errors import UserError, suggest
from mtda_sb.utils.files import MIB, read_text, shipped
from mtda_sb.utils.plain_yaml import compose

MAP, TEXT = "tag:yaml.org,2002:map", "tag:yaml.org,2002:str"
REFERENCE = re.compile(r"<([^>]*)>")
SLOTS = ("features", "encoder", "adapter", "cnn", "fusion", "late_fusion", "head")


def node_of(value: Any) -> yaml.Node:
    """A plain value as a node. Text is quoted, so that it stays text."""
    if isinstance(value, str | Path):
        return yaml.ScalarNode(TEXT, str(value), style='"')
    return yaml.representer.SafeRepresenter().represent_data(value)


def entries(node: yaml.Node) -> dict[str, yaml.Node]:
    return {key.value: value for key, value in node.value} if isinstance(node, yaml.MappingNode) else {}


def mapping_node(items: dict[str, yaml.Node], tag: str = MAP) -> yaml.Node:
    return yaml.MappingNode(tag, [(yaml.ScalarNode(TEXT, key), value) for key, value in items.items()])


def walk(node: yaml.Node) -> Iterator[yaml.Node]:
    yield node
    for child in node.value if isinstance(node, yaml.SequenceNode) else entries(node).values():
        yield from walk(child)


def find_file(name: str | Path, beside: Path = Path()) -> Path:
    """The file at that path, or the shipped file of that name, such as `demo`, `mona` or `hparams/demo.yaml`."""
    if (beside / name).is_file():
        return (beside / name).resolve()
    folder = shipped("hparams")
    known = {file.stem: file for file in folder.rglob("*.yaml")}
    wanted = Path(name).as_posix().removeprefix("hparams/").removesuffix(".yaml")
    for file in known.values():
        if wanted in (file.stem, file.relative_to(folder).as_posix().removesuffix(".yaml")):
            return file.resolve()
    raise UserError(f"There is no file {beside / name}, and no shipped recipe of that name. {suggest(wanted, known)}")


class Recipe:
    """Top-level keys and their nodes. A later file replaces a key whole; nothing is merged into an old class."""

    def __init__(self, nodes: dict[str, yaml.Node] | None = None) -> None:
        self.nodes = dict(nodes or {})
        self.added: dict[str, str] = {}  # keys that an overlay introduced, and where
        self.overrides: dict[str, str] = {}  # from the command line, by dotted key
        self._applied: list[Path] = []
        self._complete: Path | None = None  # the file that defines the model, and builds on no other

    @classmethod
    def read(cls, *files: str | Path) -> "Recipe":
        recipe = cls()
        brought: dict[Path, list[Path]] = {}  # by each file, when it was first named: its new bases, and itself
        for path in map(find_file, files):
            if path == recipe._complete:  # its other keys would undo the size and the data that came before
                recipe._overlay(path, only=SLOTS)
            elif path in brought:
                for each in brought[path]:
                    recipe._overlay(each)
            else:
                known = len(recipe._applied)
                recipe._overlay(path)
                brought[path] = [each for each in recipe._applied[known:] if each != recipe._complete] or [path]
        return recipe

    def _overlay(self, path: Path, only: Collection[str] | None = None, builders: Collection[Path] = ()) -> None:
        """Apply a file, after those of its bases that have not been applied yet."""
        document = compose(read_text(path, MIB), path)
        if not isinstance(document, yaml.MappingNode):
            raise UserError(f"{path} must hold `key: value` lines.")
        own = entries(document)
        for key, value in document.value:
            if own[key.value] is not value:
                raise UserError(f"{path}, line {key.start_mark.line + 1}: {key.value} stands twice. Remove one.")
        if (base := own.pop("base", None)) is not None:
            for each in base.value if isinstance(base, yaml.SequenceNode) else [base]:
                file = find_file(str(each.value), path.parent)
                if file not in (*self._applied, *builders, path):
                    self._overlay(file, builders=[*builders, path])
        elif "model" in own and not self.nodes:
            self._complete = path
            upgrade_recipe(own)
        if path not in self._applied:
            self._applied.append(path)
        own = {key: node for key, node in own.items() if only is None or key in only}
        for key, node in own.items():
            if self.nodes and key not in self.nodes:
                self.added[key] = f"{path}, line {node.start_mark.line + 1}"
            for part in walk(node):
                if part.tag.startswith("!include:"):
                    part.tag = f"!include:{path.parent / part.tag.removeprefix('!include:')}"
        self.nodes |= own

    def replaced(self, **values: Any) -> "Recipe":
        """A copy with other plain values, or nodes, under some keys."""
        recipe = Recipe(self.nodes | {k: v if isinstance(v, yaml.Node) else node_of(v) for k, v in values.items()})
        recipe.added, recipe.overrides = self.added, self.overrides
        return recipe

    def needed_by(self, keys: Iterable[str]) -> set[str]:
        """The keys, and all that they refer to."""
        found: set[str] = set()
        pending = list(keys)
        while pending:
            if (key := pending.pop()) in found:
                continue
            if key not in self.nodes:
                hint = suggest(key, self.nodes) if key not in ("model", "seed") else ""
                raise UserError(f"The recipe has no key {key!r}. An overlay starts with `base: mtda`. {hint}")
            found.add(key)
            for node in walk(self.nodes[key]):
                pending += re.findall(r"<([^>.\[]+)", node.value) if node.tag in ("!ref", "!copy") else []
        return found

    def text(self, keys: Iterable[str] | None = None) -> str:
        """Plain HyperPyYAML, of everything or of what `keys` need."""
        wanted = self.nodes.keys() if keys is None else self.needed_by(keys)
        chosen = {key: node for key, node in self.nodes.items() if key in wanted}
        return yaml.serialize(mapping_node(chosen), allow_unicode=True, width=120)

    def load(self, keys: Iterable[str], built: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Build only these keys. `built` has the objects of keys that must not be built again.

        Quoted text stays as it is, although HyperPyYAML takes "(a)" for a tuple and "<a>" for a reference.
        """
        keys = list(keys)
        needed = self.needed_by(keys)
        nodes = {key: copy.deepcopy(node) for key, node in self.nodes.items() if key in needed}
        texts = {key: node.value for key, node in nodes.items() if node.tag == TEXT and getattr(node, "style", None)}
        given: list[Any] = []

        def stand_in(value: Any) -> tuple[str, str]:
            given.append(value)
            return "!given", str(len(given) - 1)

        nodes |= {key: yaml.ScalarNode(*stand_in(value)) for key, value in (built or {}).items()}
        for node in (part for each in nodes.values() for part in walk(each) if part.tag == "!ref"):
            if (names := REFERENCE.findall(node.value)) and texts.keys() >= set(names):
                node.tag, node.value = stand_in(REFERENCE.sub(lambda match: texts[match[1]], node.value))

        class Loader(yaml.Loader):
            pass

        Loader.add_constructor("!given", lambda _, node: given[int(node.value)])
        try:
            values = load_hyperpyyaml(io.StringIO(Recipe(nodes).text(keys)), loader=Loader)
        except (ImportError, TypeError, ValueError, RecursionError, ZeroDivisionError, yaml.YAMLError) as error:
            raise UserError(f"The recipe cannot be built: {error}") from None
        return {key: texts.get(key, values[key]) for key in keys}

    def __getitem__(self, key: str) -> Any:
        return self.load([key])[key]
