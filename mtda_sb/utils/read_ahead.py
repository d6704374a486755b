"""Lets threads prepare the next items while the caller works on these."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def read_ahead(streams: Iterable[Iterator[Item]], threads: int, chunk: int) -> Iterator[Item]:
    """The items of all streams in order. Up to `threads` streams are each `chunk` items ahead.

    >>> list(read_ahead((iter(word) for word in ["one", "", "three"]), threads=2, chunk=2))
    ['o', 'n', 'e', 't', 'h', 'r', 'e', 'e']
    """
    waiting = iter(streams)
    with ThreadPoolExecutor(threads) as pool:

        def advance(stream: Iterator[Item]) -> tuple[Iterator[Item], Future[list[Item]]]:
            return stream, pool.submit(lambda: list(islice(stream, chunk)))

        active = deque(map(advance, islice(waiting, threads)))
        while active:
            stream, future = active.popleft()
            items = future.result()
            if len(items) == chunk:
                active.appendleft(advance(stream))
            else:
                active.extend(map(advance, islice(waiting, 1)))
            yield from items
