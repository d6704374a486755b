"""Declares a recipe key in one place: its type, its default, its range, and whether a rerun may change it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, field, fields
from typing import Any, NamedTuple, Self

from mtda_sb.utils.errors import UserError


class Range(NamedTuple):
    holds: Callable[[Any], bool]
    wording: str

    def __or__(self, word: object) -> "Range":
        """Also allow one value that is not a number."""
        return Range(lambda value: value == word or self.holds(value), self.wording + (f" or {word}" if word else ""))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def whole(least: int) -> Range:
    return Range(lambda v: _is_number(v) and isinstance(v, int) and v >= least, f"a whole number from {least}")


def one_of(*words: str) -> Range:
    return Range(lambda value: value in words, f"one of {', '.join(words)}")


COUNT = whole(1)
POSITIVE = Range(lambda value: _is_number(value) and value > 0, "above 0")
NOT_NEGATIVE = Range(lambda value: _is_number(value) and value >= 0, "0 or more")
SHARE = Range(lambda value: _is_number(value) and 0 <= value <= 1, "a number from 0 to 1")


def setting(default: Any = MISSING, within: Range | None = None, free: bool = False, factory: Any = MISSING) -> Any:
    """A field of `Settings`. A rerun may change a `free` one: it says where, how fast or how long a run works."""
    return field(default=default, default_factory=factory, metadata={"within": within, "free": free})


def check_range(key: str, value: Any, within: Range | None) -> None:
    if within is not None and not within.holds(value):
        raise UserError(f"{key} must be {within.wording}, not {value!r}.")


class Settings:
    """The base of a dataclass whose fields are recipe keys."""

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in fields(cls)]  # type: ignore[arg-type]

    @classmethod
    def free_names(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.metadata.get("free")]  # type: ignore[arg-type]

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """The record of those `values` that it declares, checked."""
        own = [each for each in fields(cls) if each.name in values]  # type: ignore[arg-type]
        for each in own:
            check_range(each.name, values[each.name], each.metadata.get("within"))
        return cls(**{each.name: values[each.name] for each in own})
