"""Mixes a benchmark shaped like DCASE 2024 from ESC-10's real sounds.

These settings define the benchmark. Changing one makes every published figure on it incomparable.
"""

import csv
from pathlib import Path

from mtda_sb.data.audio.reading import find_audio, read_audio
from mtda_sb.synthesis.mixing import SAMPLE_RATE, Mixing, Part, Sound, cut_at_silence, write_corpus
from mtda_sb.utils.downloads import Resource
from mtda_sb.utils.errors import UserError, first_few
from mtda_sb.utils.files import new_folder, read_text, require_empty

DOWNLOADS = [
    Resource(
        "https://github.com/karolpiczak/ESC-50/archive/master.zip",
        "ESC-50",
        "CC BY-NC 3.0; the ESC-10 clips that this recipe uses are CC BY 3.0",
        landmark="meta",
    )
]
AFTER_DOWNLOAD = "Train with: mtda-sb train quick esc10 --data_folder {folder}"

OTHER_NAMES = {
    "baby_cry": "crying_baby",
    "dog_bark": "dog",
    "fire_crackling": "crackling_fire",
    "person_sneeze": "sneezing",
}
HOME = ["clock_tick", "crackling_fire", "crying_baby", "dog", "sneezing"]
OUTDOOR = ["chainsaw", "helicopter", "rain", "rooster", "sea_waves"]
CLASSES = {"home": {name: name for name in HOME}, "outdoor": {name: name for name in OUTDOOR} | {"dog": "barking"}}
FOLDS = {"1": "train", "2": "train", "3": "train", "4": "valid", "5": "test"}
SHORTEST_SOUND = 0.25  # seconds
MIXINGS = {
    "home": Mixing(seconds=10, events=(1, 3), distractors=(0, 1), snr_db=(6, 24)),
    "outdoor": Mixing(seconds=60, events=(6, 12), distractors=(2, 5), snr_db=(6, 24)),
}
PARTS = [
    Part("train", "home_strong", "home", "strong", 400, per_batch=6),
    Part("train", "home_weak", "home", "weak", 150, per_batch=2),
    Part("train", "home_unlabeled", "home", "unlabeled", 400, per_batch=4),
    Part("train", "outdoor", "outdoor", "soft", 50, per_batch=4),
    Part("valid", "home", "home", "strong", 150),
    Part("valid", "outdoor", "outdoor", "soft", 15),
    Part("test", "home", "home", "strong", 300),
    Part("test", "outdoor", "outdoor", "soft", 30),
]


def find_clips(sounds: Path) -> list[tuple[str, str, Path]]:
    """(class, fold, file), from the ESC-50 repository or from one folder per class."""
    table = sounds / "meta" / "esc50.csv"
    if table.exists():
        rows = csv.DictReader(read_text(table).splitlines())
        if not {"filename", "fold", "category"} <= set(rows.fieldnames or ()):
            raise UserError(f"{table} needs ESC-50's own comma-separated columns filename, fold and category.")
        clips = [(row["category"], row["fold"], sounds / "audio" / row["filename"]) for row in rows]
    else:
        files = find_audio(sounds).values()
        clips = [(OTHER_NAMES.get(file.parent.name, file.parent.name), file.name[0], file) for file in files]
    clips = sorted(clip for clip in clips if clip[0] in HOME + OUTDOOR and clip[1] in FOLDS)
    have = {clip[:2] for clip in clips}
    if lacking := [f"{name} fold {fold}" for name in HOME + OUTDOOR for fold in FOLDS if (name, fold) not in have]:
        raise UserError(
            f"{sounds} does not hold ESC-10 (it lacks {first_few(lacking)}). Run `mtda-sb download esc10`, or pass "
            "--sounds_folder with a copy of https://github.com/karolpiczak/ESC-50 or with one folder per class."
        )
    return clips


def prepare(folder: Path, sounds_folder: Path | None = None) -> Path:
    mixed = folder / "soundscapes"
    if not (mixed / "corpus.yaml").exists():
        require_empty(mixed)
        sounds: dict[str, list[Sound]] = {split: [] for split in FOLDS.values()}
        for name, fold, file in find_clips(sounds_folder or folder / "ESC-50"):
            parts = cut_at_silence(read_audio(file, SAMPLE_RATE))
            sounds[FOLDS[fold]] += [Sound(name, part) for part in parts if len(part) >= SHORTEST_SOUND * SAMPLE_RATE]
        with new_folder(mixed) as partial:
            write_corpus(partial, PARTS, MIXINGS, CLASSES, sounds, aliases={"barking": "dog"})
    return mixed / "corpus.yaml"
