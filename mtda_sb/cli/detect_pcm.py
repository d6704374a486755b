"""What `mtda-sb detect MODEL -` does: raw PCM in, a row out as each event ends."""

import logging
import math
from collections.abc import Iterable
from io import BufferedIOBase

import numpy as np

from mtda_sb.inference.stream import LiveDetector
from mtda_sb.labels.records import Event
from mtda_sb.labels.tables import format_rows
from mtda_sb.labels.writing import HEADER, event_row
from mtda_sb.utils.errors import UserError

logger = logging.getLogger(__name__)
SAMPLE_TYPES = {"s16le": "<i2", "s32le": "<i4", "f32le": "<f4", "u8": "u1"}


def detect_pcm(live: LiveDetector, source: BufferedIOBase, pcm: str, channels: int) -> None:
    def show(events: Iterable[Event]) -> None:
        print(
            format_rows(["" if cell == math.inf else cell for cell in event_row("-", event)] for event in events),
            end="",
            flush=True,
        )

    sample_type = np.dtype(SAMPLE_TYPES[pcm])
    step = sample_type.itemsize * channels
    logger.info("Listening. An event is printed at most %.1f s after it ends.", live.latency)
    print(format_rows([HEADER]), end="", flush=True)
    pending = source.read(4)
    if pending in (b"RIFF", b"fLaC", b"OggS"):
        raise UserError("Standard input holds an audio file, not raw PCM. Pass the file's name instead of -.")
    try:
        while block := source.read1(2**16):
            pending += block
            whole = len(pending) // step * step
            show(live.push(np.frombuffer(pending[:whole], sample_type).reshape(-1, channels)))
            pending = pending[whole:]
    except KeyboardInterrupt:
        logger.info("Stopped.")
    show(live.finish())
