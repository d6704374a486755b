"""A strongly labelled corpus from a user's isolated sounds, one subfolder per class."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mtda_sb.data.audio.audit import AudioFacts, audit
from mtda_sb.data.audio.reading import AudioFile, find_audio, read_audio
from mtda_sb.data.corpus_file import DEFAULT_DOMAIN, SPLITS
from mtda_sb.labels.tables import format_rows, raise_any
from mtda_sb.synthesis.mixing import SAMPLE_RATE, Mixing, Part, Sound, cut_at_silence, write_corpus
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import new_folder, require_empty, write_text

logger = logging.getLogger(__name__)
HELD_SHARE = 0.15  # of the source recordings, for validation and again for the test
MAX_HOURS = 20
# ESC-50 names clips <fold>-<recording>-<take>, and UrbanSound8K <recording>-<class>-<occurrence>-<slice>.
TAKES_OF_ONE_RECORDING = r"^(\d+-\d+)-[A-Z](?:-\d+)?$|^(\d+)-\d+-\d+-\d+$"


def _assign_splits(files: Mapping[Path, str], origin: str, seed: int) -> dict[Path, str]:
    """Split each class's files. Those with the same content, or the same origin in their name, stay together."""
    facts = {file.path: fact for file, fact in audit(map(AudioFile, files)).items()}
    raise_any([fact for fact in facts.values() if isinstance(fact, str)])
    known = {path: fact for path, fact in facts.items() if isinstance(fact, AudioFacts)}
    if sum(fact.duration for fact in known.values()) > MAX_HOURS * 3600:
        raise UserError(f"The sounds last more than {MAX_HOURS} hours, the limit. Use a part of them.")
    groups: dict[object, set[Path]] = {}
    for path in files:
        match = re.search(origin, path.stem)
        keys = [known[path].digest, *([(next(filter(None, match.groups()), match[0]),)] if match else [])]
        joined = {path}.union(*(groups.get(key, ()) for key in keys))
        groups |= dict.fromkeys([*keys, *(key for key, group in groups.items() if group & joined)], joined)
    by_class: dict[str, list[list[Path]]] = defaultdict(list)
    for group in sorted(map(sorted, {frozenset(group) for group in groups.values()})):
        by_class[files[group[0]]].append(group)
    splits: dict[Path, str] = {}
    generator = np.random.default_rng(seed)
    for name, own in by_class.items():
        if len(own) < len(SPLITS):
            raise UserError(f"{name} has {len(own)} source recordings. It needs one for each of the three splits.")
        held = max(1, round(HELD_SHARE * len(own)))
        for rank, index in enumerate(generator.permutation(len(own))):
            splits |= dict.fromkeys(own[index], "test" if rank < held else "valid" if rank < 2 * held else "train")
    return splits


def synthesize(
    sounds_folder: Path,
    output: Path,
    backgrounds_folder: Path | None,
    scenes: Mapping[str, int],
    mixing: Mixing,
    origin: str | None = None,
    seed: int = 0,
) -> Path:
    """Write the corpus and return its corpus file. `origin` finds a source recording's name in a file's name."""
    require_empty(output)
    found = find_audio(sounds_folder)
    if not found or any("/" not in name for name in found):
        raise UserError(f"{sounds_folder} must hold one subfolder of audio files per class, and no audio beside them.")
    labels = {path: name.partition("/")[0] for name, path in found.items()}
    beds = dict.fromkeys(find_audio(backgrounds_folder).values(), str(backgrounds_folder)) if backgrounds_folder else {}
    if backgrounds_folder and not beds:
        raise UserError(f"{backgrounds_folder} holds no audio files. Leave --backgrounds out to get noise.")
    splits = _assign_splits(labels | beds, origin or TAKES_OF_ONE_RECORDING, seed)
    sounds: dict[str, list[Sound]] = {split: [] for split in SPLITS}
    backgrounds: dict[str, list[np.ndarray]] = {split: [] for split in SPLITS}
    for path, split in sorted(splits.items()):
        samples = read_audio(path, SAMPLE_RATE)
        if not samples.any():
            logger.warning("%s is silent and is not used.", path)
        elif path in beds:
            backgrounds[split].append(samples)
        else:
            sounds[split] += [Sound(labels[path], part) for part in cut_at_silence(samples)]
    parts = [Part(split, "synthetic", DEFAULT_DOMAIN, "strong", scenes[split]) for split in SPLITS]
    classes = {DEFAULT_DOMAIN: {name: name for name in labels.values()}}
    with new_folder(output) as folder:
        write_corpus(folder, parts, {DEFAULT_DOMAIN: mixing}, classes, sounds, backgrounds, seed=seed)
        rows = [(split, str(path)) for path, split in sorted(splits.items())]
        write_text(folder / "sources.tsv", format_rows([("split", "filename"), *rows]))
    return output / "corpus.yaml"
