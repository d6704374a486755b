"""Fills the HTML files of this folder. Every value is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from mtda_sb.utils.text_tables import cell


def render(template: str, **values: Any) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["cell"] = cell
    return environment.get_template(template).render(**values)
