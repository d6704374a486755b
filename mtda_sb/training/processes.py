"""Agreement between the processes of a distributed run, and stopping on a signal. All work in one process too."""

import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from speechbrain.utils.distributed import is_distributed_initialized
from torch import distributed, nn

from mtda_sb.data.audio.reading import Excerpt
from mtda_sb.data.batches import rank_and_size
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.inference.pipeline import Audio, Pipeline, with_progress
from mtda_sb.utils.weights import running_statistics


def in_any_process(flags: list[bool], device: str) -> list[bool]:
    if not is_distributed_initialized():
        return flags
    counts = torch.tensor(flags, dtype=torch.int32, device=device)
    distributed.all_reduce(counts)
    return (counts > 0).tolist()


def share_statistics(model: nn.Module) -> None:
    """Give every process the first one's BatchNorm statistics."""
    for buffer in running_statistics(model) if is_distributed_initialized() else ():
        distributed.broadcast(buffer, 0)


def score_sources(pipeline: Pipeline, sources: Mapping[str, Mapping[str, Audio]]) -> dict[str, dict[str, FrameScores]]:
    """Scores by source and recording. Each process scores a share, and all get the whole."""
    rank, size = rank_and_size()
    scores = {}
    for source, recordings in sources.items():
        share = dict(list(recordings.items())[rank::size])
        found = dict(pipeline.whole(with_progress(pipeline.pieces(share), len(share), pipeline.frame_seconds)))
        found |= {name: found[name].shifted(audio.start) for name, audio in share.items() if isinstance(audio, Excerpt)}
        if size > 1:
            shares = [found] * size
            distributed.all_gather_object(shares, found)
            found = {name: each for part in shares for name, each in part.items()}
        scores[source] = {name: found[name] for name in recordings}
    return scores


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after it was saved."""

    def __init__(self, number: int) -> None:
        super().__init__("Stopped and saved. Run the same command to continue.")
        self.signal = number


@contextmanager
def noting_signals(received: list[int]) -> Iterator[None]:
    """Append SIGINT and SIGTERM to `received` instead of stopping. A second Ctrl-C stops at once."""

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received and not is_distributed_initialized():
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
