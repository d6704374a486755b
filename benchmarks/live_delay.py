"""How long a stream takes to report an event's start and its end, in seconds of audio.

python benchmarks/live_delay.py MODEL.onnx AUDIO...

The recordings are played one after the other, in chunks of 50 ms.
"""

import math
import sys
from pathlib import Path

import numpy as np

from mtda_sb import ExportedDetector
from mtda_sb.data.audio.reading import read_audio

CHUNKS_A_SECOND = 20


def measure(model: str, files: list[str]) -> None:
    detector = ExportedDetector(model)
    rate, live = detector.sample_rate, detector.stream(report_starts=True)
    samples, chunk = np.concatenate([read_audio(Path(file), rate) for file in files]), rate // CHUNKS_A_SECOND
    reports = [
        ((first + chunk) / rate, event)
        for first in range(0, len(samples), chunk)
        for event in live.push(samples[first : first + chunk])
    ]
    starts = [(time, event) for time, event in reports if event.offset == math.inf]
    finals = [(time, event) for time, event in reports if event.offset < math.inf]
    slack, start_delays, confirmed = 4 * detector.decoder.frame_seconds, [], set()
    for _, final in finals:
        own = [
            each
            for each in starts
            if each[1].label == final.label and final.onset - slack <= each[1].onset < final.offset
        ]
        start_delays += [time - final.onset for time, _ in own[:1]]
        confirmed.update(own)
    print(f"{len(finals)} events, {len(start_delays)} announced, {len(starts) - len(confirmed)} idle starts.")
    for title, delays in (("start", start_delays), ("end", [time - event.offset for time, event in finals])):
        print(f"After the {title}: median {np.median(delays):.2f} s, 90% within {np.percentile(delays, 90):.2f} s")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    measure(sys.argv[1], sys.argv[2:])
