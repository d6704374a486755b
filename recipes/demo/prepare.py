"""Generates the demo corpus: two domains, one alias, and all four kinds of label."""

from pathlib import Path

import numpy as np

from mtda_sb.synthesis.mixing import SAMPLE_RATE, Mixing, Part, Sound, write_corpus
from mtda_sb.utils.files import new_folder, require_empty

CLASSES = {
    "home": {"beep": "beep", "buzz": "buzz", "dog": "dog"},
    "outdoor": {"siren": "siren", "hiss": "hiss", "dog": "barking"},
}
MIXINGS = {
    "home": Mixing(seconds=4, events=(1, 3), distractors=(0, 1), snr_db=(6, 24)),
    "outdoor": Mixing(seconds=20, events=(3, 7), distractors=(1, 3), snr_db=(6, 24)),
}
PARTS = [
    Part("train", "home_strong", "home", "strong", 120, per_batch=3),
    Part("train", "home_weak", "home", "weak", 40, per_batch=1),
    Part("train", "home_unlabeled", "home", "unlabeled", 60, per_batch=2),
    Part("train", "outdoor", "outdoor", "soft", 24, per_batch=2),
    Part("valid", "home", "home", "strong", 50),
    Part("valid", "outdoor", "outdoor", "soft", 8),
    Part("test", "home", "home", "strong", 80),
    Part("test", "outdoor", "outdoor", "soft", 12),
]


def make_sound(generator: np.random.Generator, name: str) -> Sound:
    """Each sound has a length and a pitch of its own."""
    seconds = generator.uniform(1.2, 3.0) if name in ("siren", "hiss") else generator.uniform(0.5, 1.4)
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    pitch = generator.uniform(0.85, 1.15)

    def tone(frequency: np.ndarray | float, harmonics: int) -> np.ndarray:
        phase = 2 * np.pi * np.cumsum(pitch * frequency + 0 * time) / SAMPLE_RATE
        return np.sum([np.sin(k * phase) / k for k in range(1, harmonics + 1)], axis=0)

    voices = {
        "beep": lambda: tone(2800, 1),
        "buzz": lambda: tone(110, 12),
        "dog": lambda: tone(520 - 160 * (5 * time % 1), 6) * (1.2 - 5 * time % 1),
        "siren": lambda: tone(1200 + 300 * np.sin(2 * np.pi * 1.5 * time), 2),
        "hiss": lambda: np.diff(generator.standard_normal(len(time) + 4), 4),
    }
    return Sound(name, voices[name]())


def prepare(folder: Path) -> Path:
    if not (folder / "corpus.yaml").exists():
        require_empty(folder)
        generator = np.random.default_rng(0)
        names = sorted({name for own in CLASSES.values() for name in own})
        sounds = {
            split: [make_sound(generator, name) for name in names for _ in range(40)]
            for split in ("train", "valid", "test")
        }
        with new_folder(folder) as partial:
            write_corpus(partial, PARTS, MIXINGS, CLASSES, sounds, aliases={"barking": "dog"})
    return folder / "corpus.yaml"
