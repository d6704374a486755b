"""Systems times seeds, and the table of their results."""

import logging
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from mtda_sb.config.recipe import Recipe, find_file
from mtda_sb.evaluation.tables import TITLES
from mtda_sb.labels.tables import format_rows
from mtda_sb.runs.after import ensemble
from mtda_sb.runs.folder import RESULTS_FILE
from mtda_sb.runs.run import train
from mtda_sb.runs.study_file import plan_study
from mtda_sb.utils.files import read_json, read_text, sha256, write_text
from mtda_sb.utils.text_tables import markdown_table

logger = logging.getLogger(__name__)
COLUMNS = {"strong": ["psds1", "psds1_50_thresholds"], "soft": ["mpauc"], "weak": ["clip_f1"]}
Results = Mapping[str, Sequence[Mapping[str, Any]]]  # by system, one per seed


def _combine(members: Sequence[Recipe], output: Path) -> dict[str, Any]:
    """The mean score of finished runs. It is made again only if their results have changed."""
    runs, stamp = [Path(member["output_folder"]) for member in members], output.with_name("members.sha256")
    hashes = "".join(f"{sha256(run / RESULTS_FILE)}\n" for run in runs)
    if not (output.exists() and stamp.exists() and read_text(stamp) == hashes):
        shutil.rmtree(output, ignore_errors=True)
        options = {key: members[0][key] for key in ("decoder", "device", "skip_test", "allow_incomplete_test", "trust")}
        ensemble(runs, output, "mean_score", options | {"corpus": None, "data_folder": None})
        write_text(stamp, hashes)
    return dict(read_json(output / RESULTS_FILE))


def run_study(file: str, extra: Sequence[str], folder: Path | None, seeds: Sequence[int] | None) -> str:
    """Make the runs that are not finished, write table.md and table.csv, and return the Markdown."""
    path = find_file(file)
    folder = folder or Path("results", path.stem)
    study = plan_study(path, extra, folder, seeds)
    results: dict[str, list[dict[str, Any]]] = {}
    for name, system in study.systems.items():
        results[name] = [_combine(system.members, system.folders[0])] if system.members else []
        for recipe in system.recipes:
            logger.info("%s, seed %s", name, recipe["seed"])
            results[name].append(train(recipe).results)  # a finished run is only checked against its recipe and data
        for result in results[name] if (system.recipes or system.members)[0]["skip_test"] else ():
            result.pop("test", None)
    text, rows = tabulate(results, study.compare)
    command = shlex.join(["mtda-sb", "study", file, *extra, *(["--seeds", *map(str, seeds)] if seeds else [])])
    text += f"\n    {command}\n"
    write_text(folder / "table.md", text)
    write_text(folder / "table.csv", format_rows(rows, ","))
    return text


def tabulate(results: Results, compare: Sequence[str]) -> tuple[str, list[list[object]]]:
    """Markdown, and rows for CSV. The spread is the sample standard deviation over seeds."""
    every = [result for own in results.values() for result in own]
    split = "test" if all("test" in result for result in every) else "valid"
    columns = dict.fromkeys(
        (source, metric, other)
        for result in every
        for source, values in result[split].items()
        for metric in COLUMNS[values["kind"]]
        for other in ["", *(compare if metric == COLUMNS[values["kind"]][0] else ())]
    )
    titles = [f"{source} {TITLES[metric]}{other and ', ' + other}" for source, metric, other in columns]
    readable, exact = [], []
    for name, own in results.items():
        cells, numbers = [], []
        for source, metric, other in columns:
            found = [result[split][source] for result in own if source in result[split]]
            values = [(each[other] if other else each)[metric] for each in found]
            values = [value for value in values if value is not None]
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
