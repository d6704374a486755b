"""Does reviewing hits teach more than labelling random stretches for as long? The true labels play the reviewer.

python benchmarks/review_loop.py CORPUS_FOLDER OUTPUT_FOLDER [--key value]...

The corpus has one hard-labelled source in each split. Overrides go to every training run.
"""

import json
import random
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from mtda_sb.cli.main import main
from mtda_sb.data.checks import load_corpus
from mtda_sb.data.recordings import Recording
from mtda_sb.labels.records import Event
from mtda_sb.labels.tables import format_rows
from mtda_sb.utils.files import read_json, write_text

SEEDS, FIRST_EVENTS, ROUNDS, VERDICTS, STEPS = (1, 2, 3), 5, 2, 100, 120
STRETCH_SECONDS = 5.0
Span = tuple[str, float, float]


def verdict_rows(hit: dict[str, Any], events: Sequence[Event]) -> list[list[object]]:
    """A hit is of the class that fills half of it, its own first."""
    onset, offset = hit["onset"], hit["offset"]

    def share(label: str) -> float:
        inside = (min(offset, e.offset) - max(onset, e.onset) for e in events if e.label == label)
        return sum(max(seconds, 0) for seconds in inside) / (offset - onset)

    place, best = [hit["file"], onset, offset], max(sorted({e.label for e in events}), key=share, default="")
    if share(hit["label"]) >= 0.5:
        return [[*place, hit["label"], "yes"]]
    return [[*place, hit["label"], "no"], *([[*place, best, "yes"]] if share(best) >= 0.5 else [])]


class Trial:
    def __init__(self, corpus: Path, folder: Path, seed: int, overrides: Sequence[str]) -> None:
        self.root, self.folder, self.seed, self.overrides = corpus, folder, seed, overrides
        self.document = yaml.safe_load((corpus / "corpus.yaml").read_text())
        (self.source,) = self.document["train"].values()
        recordings = load_corpus(corpus / "corpus.yaml", frame_seconds=0.001).train[0].recordings
        self.recordings: dict[str, Recording] = {each.name: each for each in recordings}
        self.random = random.Random(seed)

    def first_spans(self) -> list[Span]:
        """Five events of each class, with their own length of context on each side."""
        events = [(name, event) for name, each in self.recordings.items() for event in each.events]
        spans = []
        for label in sorted({event.label for _, event in events}):
            for name, event in self.random.sample([each for each in events if each[1].label == label], FIRST_EVENTS):
                context = min(event.offset - event.onset, 2.0)
                spans.append((name, max(event.onset - context, 0), event.offset + context))
        return spans

    def random_spans(self, seconds: float) -> list[Span]:
        stretches = [
            (name, start, min(start + STRETCH_SECONDS, each.duration))
            for name, each in self.recordings.items()
            for start in range(0, max(int(each.duration), 1), int(STRETCH_SECONDS))
        ]
        self.random.shuffle(stretches)
        spans: list[Span] = []
        while stretches and sum(end - start for _, start, end in spans) < seconds:
            spans.append(stretches.pop())
        return spans

    def labelled(self, name: str, spans: Iterable[Span]) -> dict[str, Any]:
        write_text(self.folder / f"{name}.tsv", format_rows([("filename", "onset", "offset"), *spans]))
        return self.source | {"annotated": str(self.folder / f"{name}.tsv")}

    def train(self, name: str, sources: dict[str, Any], steps: int, start: str | None = None) -> float:
        """The test's intersection F1."""
        corpus, run = self.folder / f"{name}.yaml", self.folder / name
        write_text(corpus, yaml.safe_dump(self.document | {"train": sources}))
        words = [f"--corpus={corpus}", f"--data_folder={self.root}", f"--output_folder={run}", f"--seed={self.seed}"]
        words += [f"--steps_per_epoch={steps}", "--report=false", "--decoder=adaptive_median", *self.overrides]
        assert not main(["train", "quick", *words, *([f"--init_from={self.folder / start}"] if start else [])])
        (test,) = read_json(run / "results.json")["test"].values()
        return float(test["intersection_f1"])

    def review(self, model: str, number: int) -> float:
        """Returns the seconds that the page plays."""
        folder, audio = self.folder / "review", self.root / self.source["audio"]
        page = folder / f"review-{number}.html"
        if not page.exists():
            assert not main(
                ["review", str(self.folder / model), str(audio), f"--output={folder}", f"--count={VERDICTS}"]
            )
        hits = json.loads(re.findall(r'application/json">(.*?)</script>', page.read_text())[0])["hits"]
        rows = [row for hit in hits for row in verdict_rows(hit, self.recordings[hit["file"]].events)]
        write_text(
            folder / f"{number}.tsv", format_rows([["filename", "onset", "offset", "event_label", "verdict"], *rows])
        )
        return sum(hit["end"] - hit["start"] for hit in hits)

    def run(self) -> dict[str, float]:
        first = {"first": self.labelled("first", self.first_spans())}
        figures, seconds = {"round_0": self.train("round_0", first, STEPS)}, 0.0
        verdicts = {"audio": self.source["audio"], "labels": str(self.folder / "review")}
        for number in range(1, ROUNDS + 1):
            before, name = f"round_{number - 1}", f"round_{number}"
            seconds += self.review(before, number)
            figures[name] = self.train(name, first | {"more": verdicts}, STEPS, before)
        stretches = self.labelled("stretches", self.random_spans(seconds))
        figures["random"] = self.train("random", first | {"more": stretches}, ROUNDS * STEPS, "round_0")
        return figures | {"seconds_heard": seconds}


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    for seed in SEEDS:
        trial = Trial(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve() / f"seed_{seed}", seed, sys.argv[3:])
        print(f"Seed {seed}:", ", ".join(f"{name} {value:.3f}" for name, value in trial.run().items()), flush=True)
