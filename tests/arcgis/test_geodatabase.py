import shlex
from pathlib import Path

import geopandas as gpd
import pyogrio
import pytest
from affine import Affine

from tests.made import ORIGIN, cli, cli_json, ground, painted, refusal, write_image, write_polygons
from tests.village import houses

FAR = ORIGIN @ Affine.translation(400, 0)
NAMES = {"2017-x y": "_2017_x_y", "order": "order_"}


@pytest.fixture(autouse=True)
def predicted(model):
    write_image(
        "in/2017-x y.tif", painted(100, 100, red=[(10, 10, 50, 30)], blue=[(60, 60, 80, 80)])
    )
    write_image("in/order.tif", painted(100, 100), FAR)
    cli(f"predict in --model {model} -o scores")
    for name, polygons in zip(
        NAMES, ([ground(10, 10, 30, 30)], [ground(0, 0, 10, 10, FAR)]), strict=True
    ):
        write_polygons(
            "truth.gdb", polygons, "Decking", field="ClassName", layer=name, driver="OpenFileGDB"
        )


def test_a_layer_per_image_and_the_toolboxs_tables():
    result = cli_json("vectorize scores -o out.gdb")
    assert result["area_m2"] == {"decking": 2, "hole": 1}
    frames = [gpd.read_file("out.gdb", layer=name) for name in NAMES.values()]
    assert list(frames[0]["Class"]) == ["Decking", "Hole"] and frames[1].empty
    assert frames[0].area.tolist() == pytest.approx([2, 1])

    line = "evaluate out.gdb --reference truth.gdb -o accuracy.gdb --errors errors.gdb"
    rows = cli_json(line)["rows"]
    table = pyogrio.read_dataframe("accuracy.gdb", layer="Accuracy_Decking")
    assert list(table) == [
        "Image",
        "Class",
        "TP",
        "FP",
        "FN",
        "Union",
        "Precision",
        "Recall",
        "F1",
        "IoU",
    ]
    assert table.iloc[:, :6].to_numpy().tolist() == [
        ["2017-x y", "Decking", 400, 400, 0, 800],
        ["order", "Decking", 0, 0, 100, 100],
        ["All", "Decking", 400, 400, 100, 900],
    ]
    assert (
        table["TP"].dtype == "int32"
        and len(pyogrio.read_dataframe("accuracy.gdb", layer="Accuracy_Hole")) == 3
    )
    assert sorted(gpd.read_file("errors.gdb", layer="errors")["outcome"]) == [
        "FN",
        "FP",
        "FP",
        "TP",
    ]
    cli("vectorize scores -o out.gpkg")
    assert (
        cli_json(line)["rows"]
        == cli_json("evaluate out.gpkg --reference truth.gdb")["rows"]
        == rows
    )


def test_assess_and_report_take_and_give_geodatabases():
    cli("vectorize scores -o out.gdb")
    houses((0, 0, 5, 5), (20, 0, 25, 5), OBJECTID=[7, 7], osm=[2**60 + 1, 5])
    line = "assess out.gdb --buildings houses.gpkg -o repairs.gdb"
    assert cli_json(f"{line} --grid 50")["states"]["minor"] == 1
    assert cli_json(f"{line} --grid 50")["status"] == "unchanged"
    frame = gpd.read_file("repairs.gdb", layer="buildings")
    assert frame[["OBJECTID", "osm", "hole_m2"]].to_dict("list") == {
        "OBJECTID": [7, 7],
        "osm": [2**60 + 1, 5],
        "hole_m2": [1, 0],
    }
    cli(f"{line} --overwrite")
    cli("report out.gdb --buildings repairs.gdb --reference truth.gdb -o page")
    assert "of 2 buildings damaged" in Path("page/index.html").read_text()


def test_the_users_own_layers_and_edits_are_safe():
    write_polygons("out.gdb", [ground(0, 0, 1, 1)], "x", layer="mine", driver="OpenFileGDB")
    line = "vectorize scores -o out.gdb"
    assert [cli_json(line)["status"] for _ in range(2)] == ["written", "unchanged"]
    assert len(gpd.read_file("out.gdb", layer="mine")) == 1
    drawn = gpd.read_file("out.gdb", layer="_2017_x_y")[:1]
    drawn.to_file("out.gdb", layer="order_", driver="OpenFileGDB", mode="a")
    assert "edited" in refusal(line) and "--overwrite" in refusal("vectorize scores -o truth.gdb")
    Path("out.gdb/a.sr.lock").touch()
    assert "open in ArcGIS" in refusal(f"{line} --overwrite")
    Path("scores/order.tif").rename("scores/2017 x-y.tif")
    assert "share a layer" in refusal("vectorize scores -o other.gdb")


def test_a_raster_that_cannot_be_read_comes_with_the_command_that_converts_it():
    """No open program writes such rasters, so this has only the table that marks one."""
    assert "has no raster" in refusal("prepare truth.gdb -o out")
    write_polygons(
        "my truth.gdb", [ground(0, 0, 1, 1)], "x", layer="fras_ras_Roseau", driver="OpenFileGDB"
    )
    for image in ("my truth.gdb", "my truth.gdb/roseau", 'OpenFileGDB:"my truth.gdb":Roseau'):
        command = refusal(f"prepare {shlex.quote(image)} -o out").rpartition("convert it: ")[2]
        assert shlex.split(command) == [
            "gdal_translate",
            "-of",
            "COG",
            'OpenFileGDB:"my truth.gdb":Roseau',
            "Roseau.tif",
        ]
