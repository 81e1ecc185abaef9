"""Damage files and footprints from boxes in metres, right and down from the origin."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyogrio
import rasterio
import shapely
from affine import Affine

from tests.made import UTM, X, Y, cli, write_scores

HOUSE = (10, 10, 20, 20)


def box(left, top, right, bottom):
    return shapely.box(X + left, Y - bottom, X + right, Y - top)


def flight(name="a", extent=(0, 0, 60, 30), date=None, step=0.1, **classes):
    """A prediction. Each class has boxes, with a score as a fifth number if it is not 90."""
    left, top, right, bottom = extent
    classes = (
        classes if set(classes) - {"decking", "hole"} else {"decking": [], "hole": []} | classes
    )
    scores = {}
    for key, boxes in classes.items():
        scores[key] = plane = np.zeros((round((bottom - top) / step), round((right - left) / step)))
        for found in boxes:
            x0, y0, x1, y1 = np.rint((np.array(found[:4]) - (left, top, left, top)) / step).astype(
                int
            )
            plane[y0:y1, x0:x1] = (*found, 90)[4]
    path = write_scores(
        f"scores/{name}.tif", transform=Affine(step, 0, X + left, 0, -step, Y - top), **scores
    )
    with rasterio.open(path, "r+") as dataset:
        dataset.update_tags(GEODAMAGE_SCENE=json.dumps({"date": date}))
    cli("vectorize scores -o damage.gpkg --overwrite")


def houses(*boxes, path="houses.gpkg", crs=UTM, **fields):
    outlines = [each if isinstance(each, shapely.Geometry) else box(*each) for each in boxes]
    gpd.GeoDataFrame(fields, geometry=outlines, crs=UTM).to_crs(crs).to_file(path)


def assessed(options="", footprints="houses.gpkg", damage="damage.gpkg"):
    cli(f"assess {damage} --buildings {footprints} -o out.gpkg --overwrite {options}")
    return layer("buildings")


def layer(name, path="out.gpkg"):
    """Rows as stored, with None for null."""
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(f"SELECT * FROM {name}")]


def edit(change, path="damage.gpkg"):
    """Rewrite the damage layer as an editor would: its metadata stays, and so do stale areas."""
    tags = pyogrio.read_info(path, layer="damage")["layer_metadata"]
    change(gpd.read_file(path, layer="damage")).to_file(path, layer="damage", metadata=tags)


def decide(path="decisions.json", damage="damage.gpkg", **by_decision):
    """Each decision has the places of its polygons in the damage file."""
    ids = [row["id"] for row in layer("damage", damage)]
    decisions = {ids[place]: name for name, places in by_decision.items() for place in places}
    Path(path).write_text(json.dumps({"decisions": decisions}))
