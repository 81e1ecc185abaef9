import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine

from geodamage.learn.split import choose_cells, hold_out
from geodamage.store.dataset import Dataset
from tests import made
from tests.arcgis.esri import CELL
from tests.made import ORIGIN, TINY, cli, cli_json, ground, read, refusal, write_image

OBJECTS = [(20, 20, 60, 50), (100, 90, 140, 150), (170, 170, 200, 210)]


def truth():
    labels = np.zeros((224, 224), np.uint8)
    for left, top, right, bottom in OBJECTS:
        labels[top:bottom, left:right] = 2
    return labels


def export_like_arcgis(images, crs=made.UTM):
    """Holes only, at a stride of 32. An object is drawn where half of it lies in the chip."""
    number = 0
    for pixels in images:
        for top, left in np.ndindex(6, 6):
            top, left, labels = 32 * top, 32 * left, np.zeros((224, 224), np.uint8)
            for x0, y0, x1, y1 in OBJECTS:
                inside = max(0, min(x1, left + 64) - max(x0, left)) * max(
                    0, min(y1, top + 64) - max(y0, top)
                )
                labels[y0:y1, x0:x1] = 2 * (2 * inside >= (x1 - x0) * (y1 - y0))
            window, place = (
                np.s_[top : top + 64, left : left + 64],
                ORIGIN @ Affine.translation(left, top),
            )
            number += 3  # names have gaps
            write_image(f"chips/images/{number:012}.tif", pixels[:, *window], place, crs)
            write_image(
                f"chips/labels/{number:012}.tif", labels[None, *window], place, crs, nodata=0
            )
    definition = {
        "MetaDataMode": "Classified_Tiles",
        "MinCellSize": CELL,
        "Classes": [{"Value": 2, "Name": "Hole"}],
    }
    Path("chips/esri_model_definition.emd").write_text(json.dumps(definition))


@pytest.mark.parametrize("crs", [made.UTM, None], ids=["in the chips", "only in the definition"])
def test_chips_come_back_together_and_validation_shares_no_pixel(crs):
    """Red and green give a pixel's place. Blue tells two flights over the same ground apart."""
    rows, columns = np.mgrid[:224, :224].astype(np.uint8)
    flights = [np.stack([rows, columns, rows * 0]), np.stack([255 - rows, columns, rows * 0 + 255])]
    export_like_arcgis(flights, crs)
    result = cli_json("import classified-tiles chips -o set")
    assert (result["tiles"], result["classes"], result["resolution"]) == (72, ["hole"], 0.05)
    scenes = Dataset.open("set").load()
    for scene, pixels in zip(scenes, flights, strict=True):
        rgb, valid, labels = scene.read(scene.scene.grid.box, ["hole"])
        assert valid.all() and np.array_equal(rgb.transpose(2, 0, 1), pixels)
        assert np.array_equal(2 * labels[0], truth())
    cells = choose_cells(scenes, ["hole"], 64, 0.15, 1 << 30, seed=0)
    held = np.zeros((224, 224), bool)
    for _, box in cells:
        held[box.top : box.bottom, box.left : box.right] = True
    for scene in hold_out(scenes, cells):
        assert held.any() and not (scene.read(scene.scene.grid.box, ["hole"])[1] & held).any()
    assert cli_json("import classified-tiles chips -o set")["images"][0]["status"] == "unchanged"
    assert cli_json(f"train set -o m.safetensors {TINY} --epochs 1")["classes"] == ["hole"]


def test_folders_that_are_not_whole_are_refused():
    export_like_arcgis([made.texture(224, 224)])
    line = "import classified-tiles chips -o set"
    write_image("chips/labels/000000000003.tif", np.full((1, 64, 64), 7, np.uint8))
    assert "holds 7" in refusal(line)
    Path("chips/labels/000000000003.tif").unlink()
    assert "000000000003" in refusal(line)
    Path("chips/esri_model_definition.emd").write_text('{"MetaDataMode": "RCNN_Masks"}')
    assert "RCNN_Masks" in refusal(line)
    assert "esri_model_definition.emd" in refusal("import classified-tiles chips/images -o set")


def test_an_export_has_what_arcgis_needs_and_imports_again():
    pixels = made.texture(224, 224)
    write_image("a.tif", pixels)
    made.write_polygons(
        "labels.gpkg", [ground(*box) for box in OBJECTS], ["decking", "hole", "hole"]
    )
    tiles = cli_json("tile a.tif --labels labels.gpkg --size 64 --stride 32 --recipe paper -o set")[
        "tiles"
    ]
    assert cli_json("export classified-tiles set -o chips")["tiles"] == tiles
    lines = Path("chips/map.txt").read_bytes().split(b"\r\n")
    assert (
        lines[0].split() == [b"images\\000000000000.tif", b"labels\\000000000000.tif"]
        and len(lines) == tiles + 1
    )
    expected = np.zeros((64, 64))
    expected[20:50, 20:60] = 1
    assert np.array_equal(read("chips/labels/000000000000.tif")[0], expected)
    assert np.array_equal(read("chips/images/000000000000.tif"), pixels[:, :64, :64])
    with rasterio.open("chips/images/000000000001.tif") as chip:
        assert chip.transform.almost_equals(ORIGIN @ Affine.translation(32, 0))
    assert float(Path("chips/images/000000000000.tfw").read_text().split()[4]) == made.X + 0.025

    definition, stats = (
        json.loads(Path("chips", name).read_text())
        for name in ("esri_model_definition.emd", "esri_accumulated_stats.json")
    )
    green = np.array([read(path)[1] for path in Path("chips/images").glob("*.tif")], float)
    assert [(c["Value"], c["Name"]) for c in definition["Classes"]] == [(1, "Decking"), (2, "Hole")]
    assert (
        definition["MinCellSize"]["spatialReference"]["wkid"] == 32620
        and stats["NumTiles"] == tiles
    )
    assert definition["AllTilesStats"][1]["StdDev"] == pytest.approx(green.std())
    expected = {
        "Min": green.min(),
        "Max": green.max(),
        "M1": green.mean(),
        "M2": green.var() * green.size,
        "Num": green.size,
    }
    assert stats["BandStatsState"][1] == pytest.approx(expected)
    assert cli_json("export classified-tiles set -o chips")["status"] == "unchanged"

    cli("import classified-tiles chips --recipe paper -o again")
    cli("export classified-tiles again -o twice")
    first, second = (
        sorted(
            read(path).tobytes() + read(str(path).replace("images", "labels")).tobytes()
            for path in Path(name, "images").glob("*.tif")
        )
        for name in ("chips", "twice")
    )
    assert first == second
    shutil.copy("a.tif", "chips")
    assert "holds other files" in refusal("export classified-tiles set -o chips --overwrite")


def test_unknown_ground_is_never_exported_as_background():
    write_image("a.tif", made.texture(64, 192))
    boxes = [ground(10, 10, 30, 30), ground(74, 10, 94, 30), ground(100, 40, 110, 50)]
    made.write_polygons("labels.gpkg", boxes, ["hole", "hole", "ignore"])
    cli("tile a.tif --labels labels.gpkg --size 64 --stride 64 --background 0 -o set")
    result = cli_json("export classified-tiles set -o chips")
    assert (result["tiles"], result["left_out"], result["values"]) == (1, 1, {"hole": 2})
