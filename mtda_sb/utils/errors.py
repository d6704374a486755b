"""The error that the command line prints without a traceback, and helpers that word it."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

MOST_SUGGESTIONS = 4


class UserError(Exception):
    """A fault in the user's files, settings or environment. The message names the remedy."""


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known words, or all of them when none is near.

    >>> suggest("sede", ["seed", "corpus"])
    'Did you mean seed?'
    """
    known = sorted(known)
    by_lower = {name.lower(): name for name in known}
    near = [by_lower[name] for name in get_close_matches(str(word).lower(), by_lower, n=2, cutoff=0.65)]
    as_a_word = re.compile(rf"\b{re.escape(str(word))}\b", re.IGNORECASE)  # "Baby cry" in "Baby cry, infant cry"
    near = list(dict.fromkeys([*near, *(name for name in known if word and as_a_word.search(name))]))[:MOST_SUGGESTIONS]
    near = [repr(name) if "," in name else name for name in near]
    return f"Did you mean {' or '.join(near)}?" if near else f"Known: {first_few(known, 30) or 'none'}."


def first_few(items: Iterable[object], limit: int = 3, separator: str = ", ") -> str:
    """The first few items, and a count of the rest.

    >>> first_few("abcde")
    'a, b, c, and 2 more'
    """
    texts = [str(item) for item in items]
    return separator.join(texts[:limit] + ([f"and {len(texts) - limit} more"] if len(texts) > limit else []))
