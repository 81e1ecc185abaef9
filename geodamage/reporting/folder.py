"""The report's folder. Whatever else a user keeps there, such as decisions, is left alone."""

import json
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from xstatic.pkg import leaflet

from geodamage.store.staging import discard, read_json, staged, write_json

INDEX = "index.html"
PAGE = Path(__file__).parent / "page"
SCRIPTS = ("shapes.js", "map.js", "tables.js", "review.js", "main.js")
OURS = re.compile(r"(files|tiles)-[0-9a-f]{12}")


def tiles_in(folder: Path, write: Callable[[Path], list[str]], overwrite: bool) -> list[str]:
    """The tiles' names. The folder is named for its imagery, so one that exists is current."""
    if overwrite or "tiles" not in read_json(folder / "tiles.json"):
        with staged(folder) as draft:
            write_json(draft / "tiles.json", {"tiles": write(draft)})
    return read_json(folder / "tiles.json")["tiles"]


def write_page(
    folder: Path, files: str, tiles: list[str], facts: Mapping[str, Any], content: Mapping[str, Any]
) -> None:
    """The page is replaced last, so it always has all of its files."""
    with staged(folder / files) as draft:
        draft.mkdir()
        for source in (
            *(PAGE / name for name in (*SCRIPTS, "report.css")),
            *(Path(leaflet.BASE_DIR, name) for name in ("leaflet.js", "leaflet.css")),
        ):
            shutil.copyfile(source, draft / source.name)
        # A page on disk may load scripts but not fetch data. JSON in a string parses fastest.
        text = json.dumps(content, separators=(",", ":"), allow_nan=False)
        (draft / "data.js").write_text(f"const DATA = JSON.parse({json.dumps(text)});\n")
    environment = Environment(
        loader=PackageLoader("geodamage.reporting", "page"), autoescape=True,
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    environment.filters["number"] = _number
    page = environment.get_template(INDEX).render(files=files, scripts=SCRIPTS, **facts)
    with staged(folder / INDEX) as draft:
        draft.write_text(page, encoding="utf-8")
    ours = (path for path in folder.iterdir() if OURS.fullmatch(path.name))
    discard((path for path in ours if path.name not in (files, *tiles)), folder)


def _number(value: float | None, digits: int = 0) -> str:
    return "\N{EN DASH}" if value is None else f"{value:,.{digits}f}"
