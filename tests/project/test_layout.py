"""Imports run one way, and no folder outgrows a glance."""

import ast

import pytest
from helpers import ROOT

PACKAGE = ROOT / "mtda_sb"
# A folder imports only from its own line and from those below. nnet imports only from the last.
LAYERS = [
    ["cli", "__main__"],
    ["runs"],
    ["training", "report"],
    ["inference"],
    ["evaluation"],
    ["decoding", "synthesis", "config", "nnet"],
    ["data"],
    ["labels"],
    ["utils", "migrations"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported_folders(node):
    """Also within functions, but not what only a type checker imports."""
    if isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom | ast.Import):
        start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from (name.split(".")[1] for each in node.names if (name := start + each.name).startswith("mtda_sb."))
    for child in ast.iter_child_nodes(node):
        yield from imported_folders(child)


def test_imports_run_one_way():
    wrong = []
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        home = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        highest = len(LAYERS) - 1 if home == "nnet" else DEPTH[home]
        others = set(imported_folders(ast.parse(file.read_text(encoding="utf-8")))) - {home}
        wrong += [f"{file.relative_to(PACKAGE)} imports {other}" for other in others if DEPTH[other] < highest]
    assert not wrong


@pytest.mark.parametrize("folder", sorted(file.parent for file in PACKAGE.rglob("__init__.py")), ids=lambda p: p.name)
def test_a_folder_has_few_modules(folder):
    assert len(set(folder.glob("*.py")) - {folder / "__init__.py"}) <= 15
