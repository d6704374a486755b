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
    "encoder": ("sample_rate", "frame_samples"),
    "adapter": ("width", "bands"),
    "cnn": ("bands",),
    "fusion": ("width", "channels", "bands", "frames", "grid", "window_seconds", "last"),
    "late_fusion": ("cnn_size", "width", "widths", "blocks", "grid", "frames", "frame_seconds"),
    "head": ("size", "streams", "class_count"),
    "member": ("size", "class_count"),
}
# The attributes that the model reads, and the same in words.
NEEDS = {
    "features": (["scale"], "a module like LogMel: [batch, samples] to [batch, time, bands] in dB, and a method scale"),
    "encoder": (["grid", "embed", "blocks", "width"], "an mtda_sb.nnet.encoder.Encoder"),
    "adapter": ([], "a module that keeps the shape of [batch, tokens, width]"),
    "cnn": (["blocks", "channels", "pools"], "an mtda_sb.nnet.cnn.CNN: blocks, with their channels and pools"),
    "fusion": ([], "an mtda_sb.nnet.fusion.Fusion: (tokens, maps) in, and the same shapes out"),
    "late_fusion": (["size"], "a module like LateFusion: (tokens, maps) to [batch, frames, size]"),
    "head": ([], "a module like BiGRUHead: (features, class_mask, frame_mask) to a Prediction"),
}


def build(factory: Factory, **offered: Any) -> Any:
    """Call a slot's factory with those of the `offered` arguments that it takes."""
    refuse_fixed(factory, offered)
    return factory(**{name: offered[name] for name in _taken(factory, offered)})


def refuse_fixed(factory: Factory, offered: Collection[str]) -> None:
    if fixed := getattr(factory, "keywords", {}).keys() & offered:
        raise ValueError(f"{', '.join(sorted(fixed))} follows from the rest of the model, and cannot be set on a slot")


def fill(slot: str, factory: Factory, **offered: Any) -> Any:
    """`build`, and say what the slot needs if the factory does not fit it."""
    attributes, need = NEEDS[slot]
    name = getattr(getattr(factory, "func", factory), "__name__", repr(factory))
    signature, taken = inspect.signature(factory).parameters, _taken(factory, offered)
    lacking = [
        key
        for key, parameter in signature.items()
        if parameter.default is parameter.empty
        and parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        and key not in taken
    ]
    if lacking:
        raise ValueError(
            f"{name} needs {', '.join(lacking)}. The {slot} slot offers {', '.join(offered)}, and needs {need}"
        )
    module = build(factory, **offered)
    if not isinstance(module, nn.Module) or not all(hasattr(module, attribute) for attribute in attributes):
        raise ValueError(f"{name} does not fit the {slot} slot, which needs {need}")
    return module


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
    home = getattr(call.func, "__module__", "")
    if home.startswith("speechbrain."):  # `stock` gives these their sizes, under other names
        return call
    is_ours = home.startswith("mtda_sb.")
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
