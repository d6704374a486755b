"""Lets threads prepare the next items while the caller works on these."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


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


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """As `map`. With several threads, it takes a few items more than it has returned.

    >>> list(map_ahead(str.upper, "abcde", threads=2))
    ['A', 'B', 'C', 'D', 'E']
    """
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
