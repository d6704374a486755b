"""Systems times seeds, and the table of their results."""

import logging
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from mtda_sb.config.overrides import read_command
from mtda_sb.config.recipe import Recipe, find_file
from mtda_sb.data.plain_yaml import Entry
from mtda_sb.data.tables import format_rows
from mtda_sb.errors import UserError
from mtda_sb.evaluation.tables import TITLES
from mtda_sb.files import write_text
from mtda_sb.text_tables import markdown_table
from mtda_sb.training.run import checked_stages, train

logger = logging.getLogger(__name__)
COLUMNS = {"strong": ["psds1", "psds1_50_thresholds"], "soft": ["mpauc"], "weak": ["clip_f1"]}
Results = Mapping[str, Sequence[Mapping[str, Any]]]  # by system, one per seed


def _split(words: Sequence[str], beside: Path) -> tuple[list[str], list[str]]:
    """Recipe files, and the overrides after them."""
    count = next((index for index, word in enumerate(words) if word.startswith("--")), len(words))
    return [str(find_file(word, beside)) for word in words[:count]], list(words[count:])


def _words(entry: Entry) -> list[str]:
    try:
        return entry.texts() if entry.is_list else shlex.split(entry.text())
    except ValueError as error:
        raise entry.error(f"{error}.") from None


def plan_study(path: Path, extra: Sequence[str], folder: Path, seeds: Sequence[int] | None) -> dict[str, list[Recipe]]:
    """Files apply in the order: the study's, the command line's, the system's. Overrides: study, system, command."""
    document = Entry.read(path)
    study = document.mapping(["common", "seeds", "systems"])
    if "systems" not in study or not study["systems"].mapping():
        raise document.error("a study needs `systems`, each a name and the words that follow `mtda-sb train`.")
    common_files, common_overrides = _split(_words(study["common"]) if "common" in study else [], path.parent)
    extra_files, extra_overrides = _split(extra, Path())
    if any(word.partition("=")[0] == "--seed" for word in extra_overrides):
        raise UserError("A study sets each run's seed. Use --seeds.")
    seed_words = list(map(str, seeds)) if seeds else study["seeds"].texts() if "seeds" in study else ["1"]
    runs, taken = {}, set()
    for name, entry in study["systems"].mapping().items():
        files, overrides = _split(_words(entry), path.parent)
        slug = re.sub(r"\W+", "_", name.casefold()).strip("_")
        if not slug or slug in taken:
            raise entry.error(f"{name!r} needs letters or digits that set it apart: they name its folder.")
        taken.add(slug)
        words = [*common_files, *extra_files, *files, *common_overrides, *overrides, *extra_overrides]
        runs[name] = [
            read_command([*words, "--seed", seed, f"--output_folder={folder / slug / f'seed{seed}'}"])
            for seed in dict.fromkeys(seed_words)
        ]
        checked_stages(runs[name][0])
    return runs


def run_study(file: str, extra: Sequence[str], folder: Path | None, seeds: Sequence[int] | None) -> str:
    """Make the runs that are not finished, write table.md and table.csv, and return the Markdown."""
    path = find_file(file)
    folder = folder or Path("results", path.stem)
    results: dict[str, list[dict[str, Any]]] = {}
    for name, recipes in plan_study(path, extra, folder, seeds).items():
        for recipe in recipes:
            logger.info("%s, seed %s", name, recipe["seed"])
            result = dict(train(recipe))  # a finished run is only checked against its recipe and its data
            if recipe["skip_test"]:
                result.pop("test", None)
            results.setdefault(name, []).append(result)
    text, rows = tabulate(results)
    command = shlex.join(["mtda-sb", "study", file, *extra, *(["--seeds", *map(str, seeds)] if seeds else [])])
    text += f"\n    {command}\n"
    write_text(folder / "table.md", text)
    write_text(folder / "table.csv", format_rows(rows, ","))
    return text


def tabulate(results: Results) -> tuple[str, list[list[object]]]:
    """Markdown, and rows for CSV. The spread is the sample standard deviation over seeds."""
    every = [result for own in results.values() for result in own]
    split = "test" if all("test" in result for result in every) else "valid"
    columns = dict.fromkeys(
        (source, metric, raw)
        for result in every
        for source, values in result[split].items()
        for metric in COLUMNS[values["kind"]]
        for raw in ((False, True) if metric == COLUMNS[values["kind"]][0] else (False,))
    )
    titles = [f"{source} {TITLES[metric]}{', raw' if raw else ''}" for source, metric, raw in columns]
    readable, exact = [], []
    for name, own in results.items():
        cells, numbers = [], []
        for source, metric, raw in columns:
            found = [result[split][source] for result in own if source in result[split]]
            values = [(each["raw"] if raw else each)[metric] for each in found]
            mean, spread = fmean(values) if values else None, stdev(values) if len(values) > 1 else None
            cells.append("-" if mean is None else f"{mean:.3f}" + ("" if spread is None else f" ± {spread:.3f}"))
            numbers += [mean, spread]
        weights, seconds = own[0]["trainable_weights"], fmean(result["training_seconds"] for result in own)
        readable.append([name, len(own), *cells, f"{weights:,}", f"{seconds / 60:.1f}"])
        exact.append([name, split, len(own), *numbers, weights, round(seconds, 1)])
    table = markdown_table(["system", "seeds", *titles, "trainable weights", "training (min)"], readable)
    pairs = [f"{title} {part}" for title in titles for part in ("mean", "std")]
    header: list[object] = ["system", "split", "seeds", *pairs, "trainable_weights", "training_seconds"]
    return f"{table}\n\nMean ± standard deviation over seeds, on the {split} split.\n", [header, *exact]
