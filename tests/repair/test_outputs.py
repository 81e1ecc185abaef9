"""Zones, the user's own fields, tables, and reruns."""

import csv
import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import openpyxl
import pyogrio
import pyproj
import pytest
import shapely

from tests import made
from tests.made import X, Y, cli, cli_json, refusal
from tests.village import HOUSE, assessed, box, flight, houses, layer

ASSESS = "assess damage.gpkg --buildings houses.gpkg"
FOUR = [HOUSE, (22, 10, 32, 20), (42, 10, 52, 20), (70, 10, 80, 20)]
HOSTILE = ["=1+1", "<script>alert(1)</script>", "<r>x</r>", 'Zoë\'s "café"; DROP TABLE']


@pytest.fixture(autouse=True)
def damage():
    flight(decking=[(11, 11, 16, 15)], hole=[(43, 11, 46, 14)])


def test_zones_share_their_people_among_their_buildings():
    houses(*FOUR)
    houses((0, 0, 40, 30), (40, 0, 90, 30), path="wards.geojson", crs=4326, Pop=["50", "30"])
    assessed("--zones wards.geojson")
    west, east = layer("zones")
    expected = {"Pop": "50", "buildings": 2, "moderate": 1, "none_detected": 1, "damaged_pct": 50}
    expected |= {"sheeting_m2": 22, "people_affected": 25, "observed_km2": 0.0012}
    assert expected.items() <= west.items() and west["damaged_per_km2"] == pytest.approx(833.33)
    expected = {"severe": 1, "not_observed": 1, "damaged_pct": 100, "plywood_panels": 4}
    assert (expected | {"people_affected": 15, "people_not_observed": 15}).items() <= east.items()
    assert east["damage_m2_per_km2"] == pytest.approx(9 / 0.0006, rel=1e-4)
    houses((0, 0, 40, 30), path="wards.geojson", Pop=["1,200"])
    assert "'1,200'" in refusal(f"{ASSESS} --zones wards.geojson --population pop -o x.gpkg")
    houses((0, 0, 3000, 3000), path="wards.geojson", Pop=[20_000], state=["FL"], priority=[None])
    totals = cli_json(f"{ASSESS} --zones wards.geojson -o x.csv")["totals"]
    assert totals["people_affected"] == pytest.approx(20_000 * 330 * 270 / 9e6 * 2 / 4)


def test_a_grid_with_the_footprints_own_people():
    houses(*FOUR, residents=[3, 5, None, 7])
    result = cli_json(f"{ASSESS} --grid 40 -o out.gpkg")
    assert [result["totals"][k] for k in ("people_affected", "people_not_observed")] == [3, 7]
    cells = [(z["cell"], z["buildings"], z["people_affected"]) for z in layer("zones")]
    assert cells == [("E670000 N1699960", 2, 3), ("E670040 N1699960", 2, 0)]
    assessed()
    assert "zones" not in pyogrio.list_layers("out.gpkg")[:, 0]


def test_the_users_fields_and_ids_come_through_unchanged():
    parts = shapely.MultiPolygon([box(22, 10, 26, 20), box(28, 10, 32, 20)])
    fields = {
        "osm": [2**60 + 1, None],
        "floors": [None, 2],
        "tiled": [True, None],
        "State": ["FL", "PR"],
        "built": ["1999-12-31", None],
        "seen": ["2017-09-19T10:30:00-04:00", None],
        "code": ["007", ""],
        "geom": ["a", "b"],
        "tags": [[1, 2], None],
    }
    features = [
        {"type": "Feature", "id": key, "properties": {k: v[i] for k, v in fields.items()}}
        | {"geometry": json.loads(shapely.to_geojson(outline))}
        for i, (key, outline) in enumerate(((41, box(*HOUSE)), (97, parts)))
    ]
    crs = {"type": "name", "properties": {"name": made.UTM}}
    Path("own.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "crs": crs, "features": features})
    )
    rows = assessed("--table out.csv", footprints="own.geojson")
    fields |= {"fid": [41, 97], "source_State": fields.pop("State"), "roof_m2": [100, 80]}
    fields |= {"source_geom": fields.pop("geom"), "tags": ["[1, 2]", None]}
    fields["seen"] = ["2017-09-19T10:30:00.000-04:00", None]
    assert {name: [row[name] for row in rows] for name in fields} == fields
    info = pyogrio.read_info("out.gpkg", layer="buildings")
    assert (
        list(info["dtypes"][:3]) == ["int64", "int32", "bool"]
        and info["dtypes"][4] == "datetime64[D]"
    )
    assert f"41,{2**60 + 1},,True,FL,1999-12-31," in Path("out.csv").read_text()

    cli("assess damage.gpkg --buildings out.gpkg --pitch 60 -o again.gpkg")
    again = layer("buildings", "again.gpkg")
    assert list(again[0]) == list(rows[0]) and again[0]["roof_m2"] == 200


def test_a_layer_of_footprints_for_each_image():
    flight("b", (60, 0, 90, 30))
    Path("homes").mkdir()
    houses(*FOUR[:3], path="homes/a.gpkg", floors=[1, 2, 3])
    houses(FOUR[3], path="homes/b.geojson", crs=4326, name=["school"])
    rows = assessed(footprints="homes")
    assert [(r["floors"], r["name"], r["image"]) for r in rows[2:]] == [
        (3, None, "a"),
        (None, "school", "b"),
    ]


def test_tables_give_crews_a_place_and_keep_text_as_text():
    houses(*FOUR, name=HOSTILE, big=[2**60] * 4)
    cli(f"{ASSESS} --grid 100 -o list.xlsx --table list.csv")
    book = openpyxl.load_workbook("list.xlsx")
    assert book.sheetnames == ["buildings", "unassigned_damage", "zones"]
    head, *rows = book["buildings"].iter_rows()
    cells = {title.value: [row[i] for row in rows] for i, title in enumerate(head)}
    assert [cell.value for cell in cells["name"]] == [HOSTILE[i] for i in (2, 0, 1, 3)]
    assert {cell.data_type for cell in cells["name"]} == {"s"} and cells["big"][0].value == str(
        2**60
    )
    table = list(csv.DictReader(Path("list.csv").read_text("utf-8-sig").splitlines()))
    assert [row["name"] for row in table] == [HOSTILE[2], "'=1+1", HOSTILE[1], HOSTILE[3]]
    place = pyproj.Transformer.from_crs(made.UTM, 4326, always_xy=True).transform(X + 47, Y - 15)
    assert np.allclose([float(table[0][k]) for k in ("longitude", "latitude")], place, 0, 1e-6)
    assert (
        cells["longitude"][0].value == float(table[0]["longitude"])
        and Path("list.zones.csv").exists()
    )


def test_a_rerun_refreshes_its_own_files_and_spares_everyone_elses():
    houses(*FOUR)
    gpd.GeoDataFrame(geometry=[box(0, 0, 1, 1)], crs=made.UTM).to_file("out.gpkg", layer="mine")
    line = f"{ASSESS} -o out.gpkg --table out.csv --table out.xlsx"
    assert [cli_json(line)["status"] for _ in range(2)] == ["written", "unchanged"]
    styles = {row["f_table_name"]: row["styleQML"] for row in layer("layer_styles")}
    assert 'value="not observed"' in styles["buildings"] and len(layer("mine")) == 1
    flight(hole=[HOUSE])
    assert cli_json(line)["states"]["destroyed"] == 1 and "destroyed" in Path("out.csv").read_text()
    flight(decking=[HOUSE])
    cli(f"{ASSESS} -o out.gpkg")
    assert cli_json(line)["status"] == "written" and "severe" in Path("out.csv").read_text()
    assert "settings (pitch)" in refusal(f"{line} --pitch 20")
    Path("out.csv").write_text("the crew's notes")
    flight()
    assert "out.csv exists" in refusal(line) and Path("out.csv").read_text() == "the crew's notes"
    assert "also an input" in refusal(f"{ASSESS} -o houses.gpkg --overwrite")
    assert cli_json("info out.gpkg")["kind"] == "assessment"
