"""Agreement between the processes of a distributed run. All of it works in one process too."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch
from speechbrain.utils.distributed import is_distributed_initialized
from torch import Tensor, distributed, nn

from mtda_sb.data.batches import rank_and_size
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.inference.pipeline import Audio, Pipeline
from mtda_sb.utils.weights import running_statistics

Value = TypeVar("Value")


def in_any_process(flags: Sequence[bool] | Tensor, device: str | None = None) -> list[bool]:
    if not is_distributed_initialized():
        return flags.tolist() if isinstance(flags, Tensor) else list(flags)
    counts = torch.as_tensor(flags, dtype=torch.int32, device=device)
    distributed.all_reduce(counts)
    return (counts > 0).tolist()


def share_statistics(model: nn.Module) -> None:
    """Give every process the first one's BatchNorm statistics."""
    for buffer in running_statistics(model) if is_distributed_initialized() else ():
        distributed.broadcast(buffer, 0)


def own_share(items: Mapping[str, Value]) -> dict[str, Value]:
    rank, size = rank_and_size()
    return dict(list(items.items())[rank::size])


def gathered(share: dict[str, Value]) -> dict[str, Value]:
    """The shares of all processes."""
    shares = [share] * rank_and_size()[1]
    if len(shares) > 1:
        distributed.all_gather_object(shares, share)
    return {name: value for each in shares for name, value in each.items()}


def score_sources(pipeline: Pipeline, sources: Mapping[str, Mapping[str, Audio]]) -> dict[str, dict[str, FrameScores]]:
    """Scores by source and recording. Each process scores a share, and all get the whole."""
    scores = {}
    for source, recordings in sources.items():
        found = gathered(dict(pipeline.scored(own_share(recordings), progress=True)))
        scores[source] = {name: found[name] for name in recordings}
    return scores
