"""Time and peak memory of everything that users call, at a usual size and at ten times that. Start-up is included.

python benchmarks/interfaces.py [NAME...] [--encoder_checkpoint FILE] [--busy]

The audio is generated. The model is `quick` at 80 ms frames, trained on it for a few steps.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

Words = list[object]
PITCHES = (400, 900, 1700, 3100)
STREAM = """
import sys, soundfile
from mtda_sb import ExportedDetector
live = ExportedDetector(sys.argv[1]).stream(44100)
for chunk in soundfile.blocks(sys.argv[2], 4410, dtype="float32"):
    live.push(chunk)
live.finish()
"""
RANDOM_AUDIOSET = """
import sys, torch
from mtda_sb import SoundEventDetector
from mtda_sb.decoding.decoder import Decoder
from mtda_sb.inference import export, model_folder, ready_made
from mtda_sb.nnet import frame_wise, mobilenet
from pathlib import Path
network = frame_wise.FrameWiseSED(lambda: mobilenet.MobileNet(1.0, True), 447).eval()
torch.nn.init.constant_(network.classify.bias, -4)
decoder = Decoder(ready_made.audioset_classes(), 0.04, [{"kind": "median", "seconds": 0.36}] * 447, [0.2] * 447)
export.export_onnx(SoundEventDetector(model_folder.StoredModel(None, network, decoder)), Path(sys.argv[1]))
"""


def measure(words: Words) -> tuple[float, float]:
    """Seconds and MiB of `python WORDS`."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        assert status == 0, errors.read()
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def command(*words: object) -> Words:
    return ["-m", "mtda_sb", *words]


@cache
def clip(number: int, rate: int) -> tuple[np.ndarray, tuple[float, float, str]]:
    """Five seconds with one tone."""
    generator = np.random.default_rng(number)
    onset, length, hertz = generator.uniform(0, 3), generator.uniform(0.6, 1.5), PITCHES[number % len(PITCHES)]
    times = np.arange(5 * rate) / rate
    tone = (
        generator.uniform(0.005, 0.1)
        * np.sin(2 * np.pi * hertz * times)
        * (abs(times - onset - length / 2) < length / 2)
    )
    return (32767 * (tone + generator.normal(0, 0.01, len(times)))).astype(np.int16), (
        onset,
        onset + length,
        f"{hertz} Hz",
    )


class Inputs:
    """Each is made when it is first needed."""

    def __init__(self, folder: Path, checkpoint: str) -> None:
        self.folder, self._made = folder, set[Path]()
        self.recipe: Words = ["quick", "--frame_seconds=0.08", f"--encoder_checkpoint={checkpoint}", "--skip_test"]

    def _is_new(self, path: Path) -> bool:
        new = path not in self._made
        self._made.add(path)
        return new

    def recording(self, seconds: int, rate: int = 44100, suffix: str = "wav") -> Path:
        if self._is_new(path := self.folder / f"{seconds}_{rate}.{suffix}"):
            with soundfile.SoundFile(path, "w", rate, 1) as file:
                for number in range(seconds // 5):
                    file.write(clip(number % 16, rate)[0])
        return path

    def corpus(self, clips: int, seconds: int = 5) -> Path:
        if self._is_new(folder := self.folder / f"corpus_{clips}_{seconds}"):
            (folder / "audio").mkdir(parents=True)
            rows = ["filename\tonset\toffset\tevent_label"]
            for number in range(clips):
                parts = [clip(part, 44100) for part in np.random.default_rng(number).integers(64, size=seconds // 5)]
                samples = np.concatenate([own for own, _ in parts])
                samples += np.random.default_rng(number).integers(
                    -900, 900, len(samples), np.int16
                )  # so that it is no copy
                soundfile.write(folder / f"audio/{number}.wav", samples, 44100)
                rows += [f"{number}\t{5 * n + a:.3f}\t{5 * n + b:.3f}\t{c}" for n, (_, (a, b, c)) in enumerate(parts)]
            (folder / "labels.tsv").write_text("\n".join(rows))
            (folder / "corpus.yaml").write_text("train: {tones: {audio: audio, labels: labels.tsv}}")
        return folder

    def train(self, corpus: Path, name: str, *words: object) -> Words:
        return command("train", *self.recipe, f"--corpus={corpus}", f"--output_folder={self.folder / name}", *words)

    def run(self) -> Path:
        if self._is_new(self.folder / "run"):
            measure(self.train(self.corpus(24, 15), "run", "--steps_per_epoch=50", "--report=false"))
        return self.folder / "run"

    def exported(self) -> Path:
        if self._is_new(path := self.folder / "quick.onnx"):
            measure(command("export", self.run(), "--output", path))
        return path

    def audioset(self) -> Path:
        if self._is_new(path := self.folder / "audioset.onnx"):
            measure(["-c", RANDOM_AUDIOSET, path])
        return path

    def trained_on(self, clips: int) -> Path:
        """A run whose validation has 15% of so many clips."""
        if self._is_new(run := self.folder / f"run_{clips}"):
            measure(self.train(self.corpus(clips), run.name, "--steps_per_epoch=20", "--report=false"))
        return run

    def with_report(self, clips: int) -> Path:
        (self.trained_on(clips) / "report.html").touch()
        return self.trained_on(clips)

    def season(self, events: int) -> Path:
        rows = ["filename\tonset\toffset\tevent_label\trecording_start\trecording_duration"]
        for number in range(events):
            start = datetime(2024, 3, 1) + timedelta(minutes=10 * (number // 20))
            rows.append(
                f"{number // 20}.wav\t{number % 20}\t{number % 20 + 0.5}\t{number % 7} Hz\t{start.isoformat()}\t60"
            )
        (self.folder / "season.tsv").write_text("\n".join(rows))
        return self.folder / "season.tsv"


def cases(own: Inputs) -> Iterator[tuple[str, str, Callable[[int], Words]]]:
    """Each has a name, its usual size, and the command at so many times that size."""

    def detect(audio: Path, model: Path | None = None) -> Words:
        return command("detect", model or own.exported(), audio)

    def labelled(clips: int) -> Words:
        return ["--labels", own.corpus(clips) / "labels.tsv", "--audio", own.corpus(clips) / "audio"]

    def review(times: int) -> Words:
        audio, output = own.corpus(100 * times) / "audio", own.folder / "review"
        return command("review", own.exported(), audio, "--output", output, "--count", 100 * times)

    yield "help", "", lambda _: command("--help")
    yield "export", "", lambda _: command("export", own.run(), "--output", own.folder / "again.onnx")
    yield (
        "training 100 steps",
        "",
        lambda _: own.train(own.corpus(24, 15), "short", "--steps_per_epoch=100", "--report=false"),
    )
    yield "check", "500 clips of 5 s", lambda n: command("check", own.corpus(500 * n))
    yield "training start", "500 clips", lambda n: own.train(own.corpus(500 * n), "debug", "--debug", "--report=false")
    yield "detect one file", "5 s", lambda n: detect(own.recording(5 * n))
    yield "detect short files", "500 clips", lambda n: detect(own.corpus(500 * n) / "audio")
    yield "detect a long file", "1 hour", lambda n: detect(own.recording(3600 * n))
    yield "detect 192 kHz", "5 minutes", lambda n: detect(own.recording(300 * n, 192_000))
    yield "detect MP3", "5 minutes", lambda n: detect(own.recording(300 * n, suffix="mp3"))
    yield "detect 447 classes", "5 minutes", lambda n: detect(own.recording(300 * n), own.audioset())
    yield "stream.push", "5 minutes in 0.1 s chunks", lambda n: ["-c", STREAM, own.exported(), own.recording(300 * n)]
    yield "evaluate --model", "100 clips", lambda n: command("evaluate", "--model", own.exported(), *labelled(100 * n))
    yield "tune", "15 clips to validate on", lambda n: command("tune", own.trained_on(100 * n))
    yield "tune and report", "the same", lambda n: command("tune", own.with_report(100 * n))
    yield "review", "100 hits from 100 clips", review
    yield "count", "30,000 events", lambda n: command("count", own.season(30_000 * n), "--by", "hour")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the cases whose name holds one of these")
    parser.add_argument("--encoder_checkpoint", default="release")
    parser.add_argument("--busy", action="store_true", help="beside another process that keeps one core busy")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        if arguments.busy:
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        os.environ["MTDA_SB_CACHE"] = f"{folder}/cache"
        print("| Interface | Usual size | Seconds | MiB | Seconds at ten times | MiB |\n|---|---|---|---|---|---|")
        for name, size, words in cases(Inputs(Path(folder), arguments.encoder_checkpoint)):
            if not arguments.names or any(part in name for part in arguments.names):
                figures = [measure(words(times)) for times in ((1, 10) if size else (1,))]
                cells = [f"{seconds:.1f} | {memory:.0f}" for seconds, memory in figures] + [" | "]
                print(f"| {name} | {size} | {cells[0]} | {cells[1]} |", flush=True)


if __name__ == "__main__":
    main()
