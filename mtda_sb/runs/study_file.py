"""A study file, as the runs and ensembles that it asks for."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mtda_sb.config.overrides import read_command
from mtda_sb.config.recipe import Recipe, find_file
from mtda_sb.runs.keys import checked_stages
from mtda_sb.utils.errors import UserError, suggest
from mtda_sb.utils.plain_yaml import Entry

COMPARISONS = ("raw", "median", "boxes")  # keys of `HeldOut.measure`


@dataclass
class System:
    """One run per seed, or with `members` the ensemble of those runs. `folders` will hold the results."""

    folders: list[Path]
    recipes: list[Recipe] = field(default_factory=list)
    members: list[Recipe] = field(default_factory=list)


@dataclass
class Study:
    systems: dict[str, System]
    compare: list[str]


def _split(words: Sequence[str], beside: Path) -> tuple[list[str], list[str]]:
    """Recipe files, and the overrides after them."""
    count = next((index for index, word in enumerate(words) if word.startswith("--")), len(words))
    return [str(find_file(word, beside)) for word in words[:count]], list(words[count:])


def _words(entry: Entry) -> list[str]:
    try:
        return entry.texts() if entry.is_list else shlex.split(entry.text())
    except ValueError as error:
        raise entry.error(f"{error}.") from None


def _earlier(entry: Entry, systems: dict[str, System]) -> list[System]:
    names = entry.texts() if entry.is_list else [entry.text()]
    for name in names:
        if name not in systems:
            raise entry.error(f"no system above this one is called {name!r}. {suggest(name, systems)}")
    return [systems[name] for name in dict.fromkeys(names)]


def _ensemble(entry: Entry, systems: dict[str, System], folder: Path) -> System:
    named = _earlier(entry, systems)
    members = [recipe for system in named for recipe in system.recipes]
    if len(members) < 2 or any(system.members for system in named):
        raise entry.error("an ensemble needs two or more runs, and no other ensemble. Name more systems or seeds.")
    return System([folder / "ensemble"], members=members)


def plan_study(path: Path, extra: Sequence[str], folder: Path, seeds: Sequence[int] | None) -> Study:
    """Files apply in the order: the study's, the command line's, the system's. Overrides: study, system, command."""
    document = Entry.read(path)
    study = document.mapping(["common", "seeds", "compare", "systems"])
    if "systems" not in study or not study["systems"].mapping():
        raise document.error("a study needs `systems`, each a name and the words that follow `mtda-sb train`.")
    compare = [word.lower() for word in study["compare"].texts()] if "compare" in study else ["raw"]
    if not set(compare) <= set(COMPARISONS):
        raise study["compare"].error(f"compare takes {', '.join(COMPARISONS)}.")
    common_files, common_overrides = _split(_words(study["common"]) if "common" in study else [], path.parent)
    extra_files, extra_overrides = _split(extra, Path())
    if any(word.partition("=")[0] == "--seed" for word in extra_overrides):
        raise UserError("A study sets each run's seed. Use --seeds.")
    systems: dict[str, System] = {}
    taken = set()
    for name, entry in study["systems"].mapping().items():
        slug = re.sub(r"\W+", "_", name.casefold()).strip("_")
        if not slug or slug in taken:
            raise entry.error(f"{name!r} needs letters or digits that set it apart: they name its folder.")
        taken.add(slug)
        own = entry.mapping(["train", "seeds", "distill_from", "ensemble"]) if entry.is_mapping else {"train": entry}
        if set(own) == {"ensemble"}:
            systems[name] = _ensemble(own["ensemble"], systems, folder / slug)
            continue
        if "train" not in own or "ensemble" in own:
            raise entry.error("a system has either `train`, or `ensemble` and nothing else.")
        files, overrides = _split(_words(own["train"]), path.parent)
        if "distill_from" in own:
            teachers = _earlier(own["distill_from"], systems)
            if len(teachers) != 1:
                raise own["distill_from"].error("name one system. For several, name an ensemble of them.")
            overrides.append(f"--distill_from={teachers[0].folders[0]}")
        words = [*common_files, *extra_files, *files, *common_overrides, *overrides, *extra_overrides]
        listed = own.get("seeds") or study.get("seeds")
        numbers = list(map(str, seeds)) if seeds else listed.texts() if listed else ["1"]
        folders = {seed: folder / slug / f"seed{seed}" for seed in numbers}
        recipes = [read_command([*words, "--seed", seed, f"--output_folder={out}"]) for seed, out in folders.items()]
        checked_stages(recipes[0])
        systems[name] = System(list(folders.values()), recipes)
    return Study(systems, compare)
