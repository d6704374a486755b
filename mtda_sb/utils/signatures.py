"""What a user's callable takes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any


def parameters_of(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A function that is written in C does not tell, and so is taken to accept anything."""
    try:
        return inspect.signature(target).parameters
    except ValueError:
        return {"any": inspect.Parameter("any", inspect.Parameter.VAR_KEYWORD)}
