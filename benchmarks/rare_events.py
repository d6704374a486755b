"""Rare calls in hours of background, with and without `rare_class_share`.

python benchmarks/rare_events.py ESC10_FOLDER OUTPUT_FOLDER

ESC10_FOLDER has one subfolder per class. Three classes are the calls, and five are the background.
"""

import json
import sys
from pathlib import Path

from mtda_sb.cli.main import main

CALLS = ("dog", "rooster", "sneez")
BACKGROUNDS = ("rain", "waves", "fire", "helicopter", "chainsaw")
SCENES = "--seconds 300 --events 0 2 --snr 0 18 --train 60 --valid 20 --test 30"
TRAINING = "quick_whisper crnn --number_of_epochs 1 --steps_per_epoch 800 --decoder adaptive_median --report false"
FIGURES = ("psds1", "intersection_f1", "recall", "false_alarms_per_hour")


def link(sounds: Path, words: tuple[str, ...], target: Path) -> Path:
    target.mkdir(parents=True, exist_ok=True)
    for folder in sounds.iterdir():
        if any(word in folder.name for word in words) and not (target / folder.name).exists():
            (target / folder.name).symlink_to(folder.resolve())
    return target


def measure(sounds: Path, output: Path) -> None:
    calls, backgrounds = link(sounds, CALLS, output / "calls"), link(sounds, BACKGROUNDS, output / "backgrounds")
    scenes = output / "scenes"
    if not scenes.exists():
        assert not main(
            ["synthesize", str(calls), f"--backgrounds={backgrounds}", f"--output={scenes}", *SCENES.split()]
        )
    for seed in (1, 2):
        for share in (0, 0.5):
            run = output / f"share_{share}_seed_{seed}"
            settings = [f"--corpus={scenes}", f"--output_folder={run}", f"--rare_class_share={share}", f"--seed={seed}"]
            assert not main(["train", *TRAINING.split(), *settings])
            (test,) = json.loads((run / "results.json").read_text())["test"].values()
            print(f"{run.name}:", ", ".join(f"{key} {test[key]:.3f}" for key in FIGURES), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    measure(Path(sys.argv[1]), Path(sys.argv[2]))
