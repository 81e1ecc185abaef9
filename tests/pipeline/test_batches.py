"""Many images in one command, and running it again."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil

import geodamage
from tests.made import (
    cli,
    cli_json,
    read,
    refusal,
    texture,
    write_image,
)

PIXELS = texture(96, 128)


def test_awkward_names_and_side_files():
    for name in ("my flight.TIF", "été [1].tiff", "a.b.tif"):
        write_image(f"in/{name}", PIXELS)
    for name in ("a.b.tif.aux.xml", "notes.txt", "._a.b.tif", "a.b.tfw"):
        Path("in", name).write_text("")
    cli("prepare in -o out")
    assert sorted(p.name for p in Path("out").iterdir()) == [
        "a.b.tif",
        "manifest.json",
        "my flight.tif",
        "été [1].tif",
    ]
    write_image("other/My Flight.tif", PIXELS)
    assert "share the name" in refusal("prepare in other -o second")
    assert "also an input" in refusal("prepare out -o out --overwrite")


def test_one_bad_image_does_not_stop_the_batch():
    write_image("in/a.tif", PIXELS)
    cli("prepare in -o out")
    write_image("in/b.tif", PIXELS[:1])
    write_image("in/c.tif", PIXELS)
    result = cli_json("prepare in -o out", code=1)
    assert [image["status"] for image in result["images"]] == ["unchanged", "failed", "written"]
    assert not Path("out/manifest.json").exists()
    with pytest.raises(geodamage.IncompleteError, match="1 of 3 images failed: b"):
        geodamage.prepare("in", "out")
    write_image("in/b.tif", PIXELS)
    cli("prepare in -o out")
    assert [
        image["output"] for image in json.loads(Path("out/manifest.json").read_text())["images"]
    ] == ["a.tif", "b.tif", "c.tif"]


def test_rerun_skips_refreshes_or_refuses():
    def status(options=""):
        return cli_json(f"prepare in.tif -o out.tif {options}")["images"][0]["status"]

    write_image("in.tif", PIXELS)
    Path("out.tif").write_text("mine")
    assert "--overwrite" in refusal("prepare in.tif -o out.tif")
    assert Path("out.tif").read_text() == "mine"
    assert [status("--overwrite"), status()] == ["written", "unchanged"]
    write_image("in.tif", PIXELS[::-1])
    assert status() == "written" and np.array_equal(read("out.tif"), PIXELS[::-1])
    assert "settings (resolution)" in refusal("prepare in.tif -o out.tif --resolution 0.1")


def test_viewing_an_image_in_a_gis_does_not_make_it_new():
    cli(f"prepare {write_image('in.tif', PIXELS)} -o out.tif")
    with rasterio.open("in.tif") as dataset:
        dataset.stats()
    assert Path("in.tif.aux.xml").exists()
    assert cli_json("prepare in.tif -o out.tif")["images"][0]["status"] == "unchanged"
