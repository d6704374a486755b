"""A run's own hyperparams.yaml as a recipe: it continues that run, from any working folder and after a move."""

import re
from pathlib import Path

from mtda_sb.config.recipe import TEXT, Recipe, node_of, walk
from mtda_sb.utils.files import read_json

RUN_FILE, RECIPE_FILE, FIRST_STAGE = "run.json", "hyperparams.yaml", "stage1"
PATH_KEY = re.compile(r"corpus|.*_(folder|checkpoint|from|cache)")


def point_at_its_run(recipe: Recipe, file: Path) -> None:
    """If `file` lies in a run's folder, make the recipe's paths mean what they meant when the run began."""
    folder = file.parent
    records = [path for path in (folder / RUN_FILE, folder / FIRST_STAGE / RUN_FILE) if path.is_file()]
    if file.name != RECIPE_FILE or not records:
        return
    record, written = read_json(records[0]), Path(recipe["output_folder"]).expanduser()
    origins = [Path(record["working_folder"])] if "working_folder" in record else []
    if not written.is_absolute() and folder.parts[-len(written.parts) :] == written.parts:
        origins.insert(0, Path(*folder.parts[: -len(written.parts)]))  # the whole project may have moved

    def located(text: str) -> Path | None:
        path = Path(text).expanduser()
        places = [origin / path for origin in origins]
        if path.is_relative_to(written) and (folder / path.relative_to(written)).exists():
            return folder / path.relative_to(written)
        return next((place for place in places if place.exists()), None)

    for key, node in recipe.nodes.items():
        for part in walk(node):
            is_path = PATH_KEY.fullmatch(key) or key == "encoder"  # Whisper's source may be a folder
            if is_path and part.tag == TEXT and (place := located(part.value)):
                part.value, part.style = str(place), '"'  # type: ignore[attr-defined]
    recipe.nodes["output_folder"] = node_of(folder)
    corpus = recipe["corpus"]
    if corpus and not Path(corpus).expanduser().exists() and Path(record["corpus"]).exists():
        recipe.nodes |= {key: node_of(record[key]) for key in ("corpus", "data_folder")}
    elif not corpus and not recipe["data_folder"] and (place := located(f"data/{Path(recipe['dataset']).name}")):
        recipe.nodes["data_folder"] = node_of(place)
