"""Time and peak memory for label tables and score files far larger than usual.

python benchmarks/scale.py labels         reading 100,000, 300,000 and 1,000,000 events
python benchmarks/scale.py evaluate       `mtda-sb evaluate` on dense song and on many classes, and on ten times each
"""

import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import interfaces
import numpy as np

READ_LABELS = """
import sys
from pathlib import Path
from mtda_sb.labels.reading import read_labels
from mtda_sb.labels.matching import match_labels
labels = read_labels(Path(sys.argv[1]))
matched, missing = match_labels(labels, [f"folder/{name}" for name in labels.recordings])
assert sum(len(each.events) for each in matched.values()) == int(sys.argv[2]) and not missing
"""


def measure(title: str, *words: object) -> None:
    seconds, memory = interfaces.measure(list(words))
    print(f"{title:32} {seconds:7.1f} s {memory:7.0f} MiB", flush=True)


def labels(folder: Path) -> None:
    for events in (100_000, 300_000, 1_000_000):
        with (folder / "labels.tsv").open("w") as file:
            file.write("filename\tonset\toffset\tevent_label\n")
            for row in range(events):
                file.write(
                    f"Y{row * 3 // 10:011d}_30.000_40.000.wav\t{row % 7}.123\t{row % 7 + 2}.456\tclass_{row % 27}\n"
                )
        measure(f"{events:,} events", "-c", READ_LABELS, folder / "labels.tsv", events)


def write_scored_set(folder: Path, recordings: int, seconds: float, frame: float, classes: int, rate: float) -> None:
    """Noisy scores with no two alike, as an undecoded model gives them, and `rate` events a second."""
    generator = np.random.default_rng(0)
    (folder / "scores").mkdir(parents=True)
    edges = np.arange(round(seconds / frame) + 1) * frame
    header = "\t".join(["onset", "offset", *(f"class_{number}" for number in range(classes))])
    labels, durations = ["filename\tonset\toffset\tevent_label"], ["filename\tduration"]
    for name in range(recordings):
        scores = generator.beta(1, 12, (len(edges) - 1, classes))
        for slot in range(round(seconds * rate)):
            onset, number = (slot + generator.uniform(0, 0.3)) / rate, generator.integers(classes)
            offset = onset + generator.uniform(0.3, 0.6) / rate
            labels.append(f"{name}.wav\t{onset:.4f}\t{offset:.4f}\tclass_{number}")
            scores[round(onset / frame) : round(offset / frame), number] += generator.uniform(0.1, 0.9)
        rows = np.column_stack([edges[:-1], edges[1:], scores.clip(0, 1)])
        np.savetxt(folder / f"scores/{name}.tsv", rows, "%.9g", "\t", header=header, comments="")
        durations.append(f"{name}.wav\t{edges[-1]}")
    (folder / "labels.tsv").write_text("\n".join(labels))
    (folder / "durations.tsv").write_text("\n".join(durations))


def evaluate(folder: Path) -> None:
    sets = {
        "1 hour of dense song": (1, 3600, 0.016, 9, 5.0),
        "10 hours of dense song": (1, 36000, 0.016, 9, 5.0),
        "300 classes on 200 clips": (200, 10, 0.064, 300, 0.6),
        "300 classes on 2,000 clips": (2000, 10, 0.064, 300, 0.6),
        "2,000 classes on 300 clips": (300, 10, 0.064, 2000, 2.0),
    }
    for title, sizes in sets.items():
        # In a process of its own, because a child starts with its parent's peak memory.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_scored_set, folder / "set", *sizes).result()
        files = [
            f"--{name.partition('.')[0]}={folder / 'set' / name}" for name in ("labels.tsv", "durations.tsv", "scores")
        ]
        measure(title, "-m", "mtda_sb", "evaluate", *files)
        shutil.rmtree(folder / "set")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        match sys.argv[1:]:
            case ["labels"]:
                labels(Path(scratch))
            case ["evaluate"]:
                evaluate(Path(scratch))
            case _:
                sys.exit(__doc__)
