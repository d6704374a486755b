"""A model's description as HyperPyYAML, and a reader for it that runs no foreign code."""

import inspect
import pydoc
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from torch import nn

from mtda_sb import migrations
from mtda_sb.nnet.slots.stock import WRAPPERS
from mtda_sb.utils.errors import UserError, suggest
from mtda_sb.utils.files import MIB, read_text
from mtda_sb.utils.plain_yaml import compose

SAFE_NAME = re.compile(r"(mtda_sb\.nnet\.[a-z]\w*|torch\.nn(\.modules\.[a-z]\w*)?)\.[A-Z]\w*")
SAFE_HOMES = ("mtda_sb.nnet.", "torch.nn.modules.")


class Blueprint(partial):
    """A `!new:` node that has not been built yet. A plain `partial` is a `!name:` node."""

    def build(self) -> Any:
        def built(value: Any) -> Any:
            if isinstance(value, list):
                return [built(item) for item in value]
            return value.build() if isinstance(value, Blueprint) else value

        return self(**{name: built(value) for name, value in self.keywords.items()})


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, partial) or inspect.isclass(data) or inspect.isroutine(data):
            call = data if isinstance(data, partial) else partial(data)
            tag = (
                f"{'!new' if isinstance(data, Blueprint) else '!name'}:{call.func.__module__}.{call.func.__qualname__}"
            )
            if not call.args and "<" not in tag:
                return self.represent_mapping(tag, call.keywords)
        return super().represent_data(list(data) if isinstance(data, tuple) else data)


def dump(document: dict[str, Any]) -> str:
    try:
        return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)
    except yaml.representer.RepresenterError as error:
        raise UserError(
            f"The model cannot be stored: {error.args[-1]!r} is neither a plain value nor a class. "
            "Inside the model, use !name: with named arguments."
        ) from None


class Overrides(NamedTuple):
    """Changes to a model file, as `Pretrained.from_hparams` takes them. They are as little trusted as the file."""

    changes: str | Mapping[str, Any]
    must_match: bool = True

    def apply(self, node: yaml.Node, path: Path) -> None:
        changes = compose(self.changes if isinstance(self.changes, str) else dump(dict(self.changes)), "overrides")
        if changes is not None and not isinstance(changes, yaml.MappingNode):
            raise UserError("overrides must hold `key: value` pairs.")
        if changes is not None:
            self._merge(node, changes, path)

    def _merge(self, node: yaml.Node, changes: yaml.Node, path: Path) -> None:
        places = {key.value: position for position, (key, _) in enumerate(node.value)}
        for key, value in changes.value:
            if key.value not in places:
                if self.must_match:
                    raise UserError(f"{path} has no {key.value!r} to override there. {suggest(key.value, places)}")
                node.value.append((key, value))
                continue
            old = node.value[places[key.value]][1]
            if isinstance(old, yaml.MappingNode) and isinstance(value, yaml.MappingNode) and value.tag[0] != "!":
                self._merge(old, value, path)
            else:
                node.value[places[key.value]] = key, value


def load(path: Path, trust: bool, overrides: Overrides | None = None) -> Any:
    """Read the file, in the current format, into plain values, partials and blueprints. No class is called."""

    def locate(name: str) -> Any:
        if name in WRAPPERS:
            return pydoc.locate(name)
        target = pydoc.locate(name) if trust or SAFE_NAME.fullmatch(name) else None
        if trust and not callable(target):
            raise UserError(f"{path} needs {name}, which cannot be imported. Install the package that has it.")
        if trust or (
            inspect.isclass(target) and issubclass(target, nn.Module) and target.__module__.startswith(SAFE_HOMES)
        ):
            return target
        raise UserError(
            f"{path} names {name}, which is not a layer of mtda_sb or torch, so it was not opened. If you trust "
            "its author to run code on this computer, pass trust=True, or --trust on the command line."
        )

    def construct(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> partial:
        kind, _, name = tag.partition(":")
        target = locate(name or f"!{tag}")
        if kind not in ("new", "name") or (node.value and not isinstance(node, yaml.MappingNode)):
            raise UserError(f"{path}: a model file holds only !new: and !name: with named arguments, not this !{tag}.")
        arguments = loader.construct_mapping(node, deep=True) if isinstance(node, yaml.MappingNode) else {}
        return (Blueprint if kind == "new" else partial)(
            target, **{str(key): value for key, value in arguments.items()}
        )

    class Loader(yaml.SafeLoader):
        pass

    Loader.add_multi_constructor("!", construct)
    node = compose(read_text(path, 16 * MIB), path)
    fields = {str(key.value): value for key, value in node.value} if isinstance(node, yaml.MappingNode) else {}
    if node is None or "format_version" not in fields:
        raise UserError(f"{path} is not an mtda-sb model.")
    try:
        version = migrations.check_version(Loader("").construct_document(fields["format_version"]), path)
        migrations.upgrade_model(node, version)
        if overrides is not None:
            overrides.apply(node, path)
        return Loader("").construct_document(node)
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path} was not opened: {' '.join(str(error).split())}") from None
