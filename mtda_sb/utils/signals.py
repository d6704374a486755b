"""Stopping on SIGINT or SIGTERM, at a moment when the run can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from speechbrain.utils.distributed import is_distributed_initialized


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after it was saved."""

    def __init__(self, number: int) -> None:
        super().__init__("Stopped and saved. Run the same command to continue.")
        self.signal = number


class StopSignals:
    """True once a signal has come."""

    def __init__(self) -> None:
        self._received: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._received)

    def interruption(self) -> Interrupted:
        """Also for a process whose neighbour got the signal."""
        return Interrupted(self._received[0] if self._received else signal.SIGTERM)

    def _note(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and number in self._received and not is_distributed_initialized():
            raise KeyboardInterrupt  # a second Ctrl-C stops at once
        self._received.append(number)

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Within the block, signals are only noted."""
        self._received.clear()
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            self._received.clear()
