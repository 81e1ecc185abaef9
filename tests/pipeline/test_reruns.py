"""A project's life: moved, extended, trimmed and run again with other settings."""

from pathlib import Path

import pytest
from affine import Affine

from tests.made import cli, cli_json, ground, painted, refusal, write_image, write_polygons


@pytest.fixture
def run(model):
    write_image("job/in/a.tif", painted(200, 200, blue=[(20, 20, 60, 60)]))
    write_polygons("job/homes.gpkg", [ground(10, 10, 150, 150)])
    return lambda job="job", options="", code=0: cli(
        f"run {job}/in --model {model} -o {job}/out {options}", code
    )


def test_a_moved_project_keeps_its_imagery(run):
    run()
    Path("job").rename("moved")
    result = run("moved", "--title again")
    assert "unchanged" in result.stdout and not result.stderr
    assert list(Path("moved/out/report").glob("tiles-*/0/*.jpg"))
    assert "pass it with --image" in refusal("preview moved/out/damage.gpkg -o a.png")


@pytest.mark.parametrize("crs", ["EPSG:32626", "EPSG:32636"])
def test_distant_sites_keep_their_true_areas(run, crs):
    place = Affine(0.05, 0, 450_000, 0, -0.05, 40_000)
    write_image("job/in/b.tif", painted(200, 200, blue=[(20, 20, 80, 80)]), place, crs)
    assert "hole: 2 polygons, 13.0 m2" in run(options="--buildings job/homes.gpkg").stdout
    assert "13.0 m²" in Path("job/out/report/index.html").read_text()
    assert cli_json("info job/out/buildings.gpkg")["totals"]["hole_m2"] == pytest.approx(4, 0.01)


def test_a_list_that_no_longer_fits_the_map_is_set_aside(run):
    run(options="--buildings job/homes.gpkg")
    listed = Path("job/out/buildings.csv").read_bytes()
    run(options="--min-area 5")
    assert not list(Path("job/out").glob("buildings.*"))
    assert Path("job/out/outdated-1/buildings.csv").read_bytes() == listed


def test_another_sites_footprints_and_classes_are_refused(run):
    write_polygons("other.gpkg", [ground(5000, 10, 5100, 100)], "roof")
    assert "--class-map" in run(options="--reference other.gpkg", code=2).stderr
    assert not Path("job/out/predictions").exists()
    assert "No footprint" in run(options="--buildings other.gpkg", code=2).stderr
    assert "damage.gpkg" in refusal("evaluate job/out --reference other.gpkg")


def test_a_removed_image_does_not_come_back(run, model):
    write_image("job/in/b.tif", painted(50, 50))
    write_image("later.tif", painted(50, 50))
    cli(f"predict later.tif job/in --model {model} -o scores")
    Path("job/in/b.tif").unlink()
    cli(f"predict job/in --model {model} -o scores")
    assert cli_json("vectorize scores -o damage.gpkg")["images"] == ["a", "later"]
