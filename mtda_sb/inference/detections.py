"""Turns the pipeline's pieces into each recording's events, without holding its scores."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from mtda_sb.decoding.decoder import Decoder, EventStream
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.inference.pipeline import Piece
from mtda_sb.labels.writing import Found
from mtda_sb.utils.errors import UserError


@dataclass
class Detection(Found):
    scores: FrameScores | None = None  # before the decoder, where they were asked for
    error: UserError | None = None


def detect_each(
    pieces: Iterable[Piece],
    decoder: Decoder,
    classes: Collection[str],
    keep_scores: bool = False,
    stream_class: type[EventStream] = EventStream,
) -> Iterator[Detection]:
    for name, own in groupby(pieces, key=lambda piece: piece.name):
        stream, events, frames = stream_class(decoder), [], []
        for piece in own:
            if piece.error is not None:
                yield Detection(name, error=piece.error)
                continue
            events += [event for event in stream.push(piece.frames, piece.duration) if event.label in classes]
            if keep_scores:
                frames.append(piece.frames)
            if piece.duration is not None:
                found = Detection(name, piece.duration, sorted(events))
                if keep_scores:
                    found.scores = FrameScores.regular(np.concatenate(frames), decoder.frame_seconds, piece.duration)
                yield found
