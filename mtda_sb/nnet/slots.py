"""A slot holds a factory: a class, a function or a `functools.partial`. The model calls it with the sizes it needs."""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from torch import nn

Factory = Callable[..., Any]

# What each slot is offered. A factory takes those that its signature names, and the rest of its arguments are its own.
OFFERED = {
    "features": ("sample_rate", "hop", "bands"),
    "encoder": ("sample_rate",),
    "adapter": ("width", "bands"),
    "cnn": ("bands",),
    "fusion": ("width", "channels", "bands", "frames", "grid", "window_seconds", "last"),
    "late_fusion": ("cnn_size", "width", "blocks", "grid", "frames", "frame_seconds"),
    "head": ("size", "streams", "class_count"),
    "member": ("size", "class_count"),
}


def build(factory: Factory, **offered: Any) -> Any:
    """Call a slot's factory with those of the `offered` arguments that it takes."""
    if fixed := offered.keys() & getattr(factory, "keywords", {}):
        raise ValueError(f"{', '.join(sorted(fixed))} follows from the rest of the model, and cannot be set on a slot")
    return factory(**{name: offered[name] for name in _taken(factory, offered)})


def _taken(factory: Factory, offered: Collection[str]) -> set[str]:
    """A class's `**kwargs` stand for its base class's arguments. If no base class is a slot, they take all."""
    target = factory.func if isinstance(factory, partial) else factory
    bases: list[Any] = [base for base in getattr(target, "__mro__", ())[1:] if base not in nn.Module.__mro__]
    taken: set[str] = set()
    for position, each in enumerate([factory, *(base for base in bases if "__init__" in vars(base))]):
        parameters = inspect.signature(each).parameters
        taken |= parameters.keys() & offered
        is_open = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        is_slot = all(own.default is not own.empty or name in offered for name, own in parameters.items())
        if not is_open and (position == 0 or is_slot):
            return taken
    return set(offered)


def with_all_arguments(factory: Factory, slot: str = "") -> partial:
    """The factory with its defaults written out, and so those of the factories that it holds.

    A stored model holds this, so that it stays the same when a default changes.

    >>> from mtda_sb.nnet.features import LogMel
    >>> with_all_arguments(LogMel, "features").keywords
    {'window_hops': 8, 'scaling': 'clip'}
    """
    call = factory if isinstance(factory, partial) else partial(factory)
    is_ours = getattr(call.func, "__module__", "").startswith("mtda_sb.")
    arguments = dict(call.keywords)
    for name, parameter in inspect.signature(call.func).parameters.items():
        default = parameter.default
        is_plain = default is None or type(default) in (bool, int, float, str)  # YAML would turn a tuple into a list
        if name not in OFFERED.get(slot, ()) and default is not parameter.empty and (is_ours or is_plain):
            arguments.setdefault(name, default)
    for name, value in arguments.items():
        if is_ours and name in OFFERED and callable(value):
            arguments[name] = with_all_arguments(value, name)
    return partial(call.func, *call.args, **arguments)
