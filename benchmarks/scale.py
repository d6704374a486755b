"""Time and peak memory as inputs grow.

python benchmarks/scale.py audio MODEL    `mtda-sb detect` on 10 minutes, 1 hour and 10 hours
python benchmarks/scale.py labels         reading 100,000, 300,000 and 1,000,000 events
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

READ_LABELS = """
import sys
from pathlib import Path
from mtda_sb.data.readers import read_labels
from mtda_sb.data.sources import match_labels
labels = read_labels(Path(sys.argv[1]))
matched, missing = match_labels(labels, [f"folder/{name}" for name in labels.recordings])
assert sum(len(each.events) for each in matched.values()) == int(sys.argv[2]) and not missing
"""


def measure(title: str, *arguments: object) -> None:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"{title:20} {time.perf_counter() - start:7.1f} s {usage.ru_maxrss / 1024:7.0f} MiB", flush=True)


def audio(folder: Path, model: str) -> None:
    generator = np.random.default_rng(0)
    beeps = 0.1 * np.sin(2 * np.pi * 2800 * np.arange(960_000) / 16000) * (np.arange(960_000) % 160_000 < 16000)
    for minutes in (10, 60, 600):
        with soundfile.SoundFile(folder / "long.wav", "w", 16000, 1) as file:
            for _ in range(minutes):
                file.write(beeps + generator.normal(0, 0.005, len(beeps)))
        measure(
            f"{minutes} minutes", "-m", "mtda_sb", "detect", model, folder / "long.wav", "--output", folder / "out.tsv"
        )


def labels(folder: Path) -> None:
    for events in (100_000, 300_000, 1_000_000):
        with (folder / "labels.tsv").open("w") as file:
            file.write("filename\tonset\toffset\tevent_label\n")
            for row in range(events):
                file.write(
                    f"Y{row * 3 // 10:011d}_30.000_40.000.wav\t{row % 7}.123\t{row % 7 + 2}.456\tclass_{row % 27}\n"
                )
        measure(f"{events:,} events", "-c", READ_LABELS, folder / "labels.tsv", events)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        match sys.argv[1:]:
            case ["audio", model]:
                audio(Path(scratch), model)
            case ["labels"]:
                labels(Path(scratch))
            case _:
                sys.exit(__doc__)
