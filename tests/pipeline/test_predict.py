from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
import torch
from affine import Affine

from geodamage.learn.model_file import load_model, save_model
from geodamage.learn.precision import measure_input_ranges
from geodamage.learn.torch_runtime import TorchRuntime
from tests import made
from tests.made import (
    ORIGIN,
    cli,
    cli_json,
    ground,
    painted,
    read,
    refusal,
    texture,
    write_image,
    write_polygons,
)


def predicted(options):
    cli(f"predict {options} -o out.tif --overwrite")
    return read("out.tif").astype(int)


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize(("height", "width"), [(1, 1), (400, 400), (400, 1500), (513, 1025)])
def test_every_pixel_is_predicted_to_the_last_row_and_column(height, width, cut):
    model = made.pixel_model("m.safetensors", any_size=cut)
    pixels = painted(
        height,
        width,
        red=[(width - 1, 0, width, height)],
        blue=[(0, height - 1, width - 1, height)],
    )
    scores = predicted(f"{write_image('a.tif', pixels)} --model {model} --block-size 512")
    assert np.array_equal(scores, 100 * (pixels[::2] > 145))
    with rasterio.open("out.tif") as dataset:
        assert (dataset.descriptions, dataset.nodata, dataset.transform) == (
            ("decking", "hole"),
            255,
            ORIGIN,
        )
        assert dataset.tags(2) == {"threshold": "50"} and dataset.profile["tiled"]


def test_paper_recipe_equals_a_plain_hann_blend(random_model):
    pixels = texture(768, 1024)
    scores = predicted(
        f"{write_image('a.tif', pixels)} --model {random_model} --recipe paper --precision "
        "fp32 --block-size 512"
    )
    network, hann = load_model(random_model), np.sin(np.pi * (np.arange(512) + 0.5) / 512) ** 2
    total, weight = np.zeros((2, 768, 1024)), np.zeros((768, 1024))
    for top in (0, 256):
        for left in (0, 256, 512):
            at = np.s_[..., top : top + 512, left : left + 512]
            with torch.no_grad():
                total[at] += network(torch.from_numpy(pixels[at]).permute(1, 2, 0)[None])[
                    0
                ].numpy() * np.outer(hann, hann)
            weight[at] += np.outer(hann, hann)
    expected = 100 * total / weight
    assert expected.std() > 5
    assert abs(scores - expected)[expected > 5.5].max() < 0.8
    assert not scores[expected < 4].any()


def test_result_does_not_depend_on_blocks_threads_or_a_prepared_copy(random_model):
    write_image(
        "a.tif", texture(800, 1000), Affine(5.5e-7, 0, -61.4, 0, -5.5e-7, 15.3), "EPSG:4326"
    )
    cli("prepare a.tif -o ready.tif")
    first = predicted(f"a.tif --model {random_model} --threads 1")
    assert np.array_equal(
        first, predicted(f"a.tif --model {random_model} --threads 1 --block-size 512")
    )
    assert np.array_equal(first, predicted(f"ready.tif --model {random_model} --threads 1"))
    assert (
        abs(first - predicted(f"a.tif --model {random_model} --threads 8 --block-size 512")).max()
        <= 1
    )


def test_runtimes_and_precisions_agree(random_model, request):
    pixels = texture(256, 384)
    network = load_model(random_model)
    ranges = measure_input_ranges(network, [torch.from_numpy(pixels).permute(1, 2, 0)[None]])
    network.card = replace(network.card, input_ranges=ranges, int8_weight_bits=7)
    save_model(network, Path("m.safetensors"))
    line = f"{write_image('a.tif', pixels)} --model m.safetensors --device cpu --precision"
    exact = predicted(f"{line} fp32")
    assert abs(predicted(f"{line} half") - exact).mean() < 2
    assert 0 < abs(predicted(f"{line} int8") - exact).mean() < 5
    assert np.array_equal(predicted(f"{line} auto"), predicted(f"{line} int8"))
    assert "calibrated" in refusal(
        f"predict a.tif --model {random_model} --precision int8 -o x.tif"
    )
    request.getfixturevalue("in_torch")
    assert abs(predicted(f"{line} fp32") - exact)[exact > 5].max() <= 1
    assert abs(predicted(f"{line} half") - exact).mean() < 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_gpu_agrees_with_cpu(random_model):
    line = f"{write_image('a.tif', texture(900, 900))} --model {random_model} --block-size 512"
    assert (
        abs(
            predicted(f"{line} --device cuda") - predicted(f"{line} --device cpu --precision fp32")
        ).mean()
        < 0.5
    )


@pytest.mark.parametrize("scale", [1, 0.8])
def test_an_image_cut_in_four_gives_the_same_polygons(random_model, scale):
    pixels, transform = texture(500, 600, grain=40), ORIGIN @ Affine.scale(scale)
    write_image("whole.tif", pixels, transform)
    for top, bottom in ((0, 233), (233, 500)):
        for left, right in ((0, 311), (311, 600)):
            write_image(
                f"parts/{-top}{left}.tif",
                pixels[:, top:bottom, left:right],
                transform @ Affine.translation(left, top),
            )
    cli(f"run whole.tif --model {random_model} -o one")
    cli(f"run parts --mosaic whole --model {random_model} -o four")
    one, four = (gpd.read_file(f"{name}/damage.gpkg", layer="damage") for name in ("one", "four"))
    assert len(one) > 5 and list(one["id"]) == list(four["id"])
    assert one.geom_equals_exact(four, 1e-6).all()


def test_mosaic_of_tiles_at_two_resolutions(model):
    write_image("parts/a.tif", painted(100, 100, red=[(80, 20, 100, 40)]))
    write_image(
        "parts/b.tif",
        painted(200, 200, red=[(0, 40, 40, 80)]),
        ORIGIN @ Affine.translation(100, 0) @ Affine.scale(0.5),
    )
    damage = cli_json(f"run parts --mosaic m --model {model} -o out")["damage"]
    assert damage["polygons"]["decking"] == 1 and damage["area_m2"]["decking"] == pytest.approx(
        2, abs=0.02
    )


def test_one_marked_pixel_comes_back_in_place(model):
    transform = Affine.translation(0.0137, 0.0291) @ ORIGIN
    write_image("a.tif", painted(300, 300, blue=[(123, 201, 124, 202)]), transform)
    write_polygons("area.gpkg", [ground(17.3, 31.8, 280.4, 250.1, transform)])
    pixel = ground(123, 201, 124, 202, transform)
    write_polygons("truth.gpkg", [pixel], "hole")
    cli("prepare a.tif --boundary area.gpkg -o ready")
    rows = cli_json(f"run ready --model {model} --reference truth.gpkg -o out")["accuracy"]["rows"]
    (found,) = gpd.read_file("out/damage.gpkg", layer="damage").geometry
    assert shapely.hausdorff_distance(found, pixel) < 1e-6
    assert (rows[-1]["tp"], rows[-1]["union"]) == (1, 1)


@pytest.mark.parametrize("scale", [0.4, 3])
def test_imagery_is_brought_to_the_models_resolution(model, scale):
    side = round(120 / scale)
    write_image(
        "a.tif",
        painted(2 * side, 2 * side, red=[(side // 2, side // 2, side * 3 // 2, side * 3 // 2)]),
        ORIGIN @ Affine.scale(scale),
    )
    assert (predicted(f"a.tif --model {model}")[0] >= 50).sum() == pytest.approx(120**2, rel=0.005)


def test_collar_is_nodata_and_its_windows_never_run(model, in_torch, monkeypatch):
    valid = np.zeros((1000, 1000), bool)
    valid[:100, :100] = True
    pixels = painted(1000, 1000, blue=[(50, 50, 900, 900)])
    windows, scores = [], TorchRuntime.scores
    monkeypatch.setattr(
        TorchRuntime, "scores", lambda self, batch: windows.extend(batch) or scores(self, batch)
    )
    found = predicted(f"{write_image('a.tif', pixels, mask=valid)} --model {model}")
    assert (found[:, ~valid] == 255).all() and (found[1] == 100).sum() == 2500
    assert len(windows) == 1 and windows[0][200, 200].tolist() == [76, 76, 76]


def test_several_models_overlap_average_and_share_one_read(monkeypatch):
    from geodamage.geo.scene import Scene

    first = made.pixel_model("first.safetensors", rule=[0], classes=["decking"])
    second = made.pixel_model(
        "second.safetensors", rule=[0], classes=["hole"], window=96, padding=8
    )
    third = made.pixel_model(
        "third.safetensors", rule=[2], classes=["hole"], window=512, padding=100
    )
    pixels, reads, read_scene = painted(700, 700, red=[(400, 400, 650, 650)]), [], Scene.read
    monkeypatch.setattr(Scene, "read", lambda self, box: reads.append(box) or read_scene(self, box))
    scores = predicted(
        f"{write_image('a.tif', pixels)} --model {first} --model {second} --model {third} "
        "--block-size 512"
    )
    assert np.array_equal(scores, np.array([100, 50])[:, None, None] * (pixels[0] > 145))
    assert len(reads) == 4
    coarse = made.pixel_model("coarse.safetensors", resolution=0.1)
    assert "differ in resolution" in refusal(
        f"predict a.tif --model {first} --model {coarse} -o x.tif"
    )


def test_exclusive_model_gives_each_pixel_one_class():
    model, pixels = (
        made.pixel_model("m.safetensors", exclusive=True),
        painted(64, 64, red=[(0, 0, 20, 20)]),
    )
    pixels[:, 30:50, 30:50] = np.array([200, 0, 230])[:, None, None]
    damage = cli_json(f"run {write_image('a.tif', pixels)} --model {model} -o out")["damage"]
    assert damage["area_m2"] == {"decking": 1, "hole": 1}


def test_near_buildings_limits_prediction_coverage_and_scoring(model):
    write_image("a.tif", painted(900, 900, blue=[(110, 110, 130, 130), (700, 700, 720, 720)]))
    write_polygons("houses.gpkg", [ground(100, 100, 200, 200)], to_crs="EPSG:4326")
    write_polygons("truth.gpkg", [ground(110, 110, 130, 130), ground(700, 700, 720, 720)], "hole")
    options = f"a.tif --model {model} --buildings houses.gpkg --near-buildings 2"
    result = cli_json(f"run {options} --reference truth.gpkg -o out")
    (coverage,) = gpd.read_file("out/damage.gpkg", layer="coverage").itertuples()
    assert coverage.near_buildings_m == 2 and coverage.area_m2 == pytest.approx(
        25 + 40 + 4 * np.pi, rel=0.003
    )
    assert [result["accuracy"]["rows"][-1][name] for name in ("tp", "fp", "fn")] == [400, 0, 0]
    estimate = cli_json(f"predict {options} --dry-run -o dry")
    assert (
        estimate["area_m2"] == pytest.approx(coverage.area_m2, abs=0.01)
        and estimate["disk_bytes"] > 0
    )
    assert "time: about" in cli(f"predict {options} --dry-run -o dry").stdout
    assert not Path("dry").exists()


def test_a_broken_network_fails_and_leaves_no_map(model, in_torch, monkeypatch):
    write_image("a.tif", texture(64, 64))
    network = load_model(model)
    network.network.weight.data[0, 0] = np.nan
    save_model(network, Path("nan.safetensors"))
    assert "NaN" in refusal("predict a.tif --model nan.safetensors -o out.tif", code=1)
    for broken, cause in ((lambda x: x * np.nan, "gave NaN"), (lambda x: x.view(7, 13), "failed")):
        monkeypatch.setattr("geodamage.learn.model.Model.scores", lambda _, x, f=broken: f(x))
        assert cause in refusal(f"predict a.tif --model {model} -o out.tif", code=1)
    assert not Path("out.tif").exists()


def test_out_of_memory_halves_the_batch(model, in_torch, monkeypatch):
    def forward(self, batch):
        if len(batch) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return torch.nn.Conv2d.forward(self, batch)

    monkeypatch.setattr(made.ColourRule, "forward", forward)
    pixels = painted(700, 700, red=[(100, 100, 600, 600)])
    assert np.array_equal(
        predicted(f"{write_image('a.tif', pixels)} --model {model}")[0], 100 * (pixels[0] > 145)
    )


def test_files_that_are_not_usable_models(model):
    write_image("a.tif", texture(64, 64))
    Path("cut.safetensors").write_bytes(Path(model).read_bytes()[:-4])
    assert "truncated" in refusal("predict a.tif --model cut.safetensors -o out.tif")
    made.pixel_model("new.safetensors", format_version=99)
    assert "Upgrade geodamage" in refusal("predict a.tif --model new.safetensors -o out.tif")
    network = load_model(model)
    network.card = made.card(encoder="hf-hub:someone/something")
    save_model(network, Path("hub.safetensors"))
    assert "is unknown" in refusal("predict a.tif --model hub.safetensors -o out.tif")


def test_tiles_that_a_boundary_leaves_out_do_not_fail_or_linger(model):
    for x, y in np.ndindex(2, 2):
        write_image(
            f"in/{x}{y}.tif", painted(100, 100), ORIGIN @ Affine.translation(100 * x, 100 * y)
        )
    cli(f"predict in --model {model} -o out")
    write_polygons(
        "area.gpkg", [shapely.Polygon([ORIGIN @ at for at in [(0, 0), (190, 0), (0, 190)]])]
    )
    result = cli_json(f"predict in --model {model} -o out --boundary area.gpkg --overwrite")
    assert [image["status"] for image in result["images"]] == ["written"] * 3 + ["outside"]
    assert sorted(path.stem for path in Path("out").iterdir()) == ["00", "01", "10", "manifest"]


def test_several_devices_take_the_blocks_of_small_images_in_turn(model, monkeypatch):
    used, gpus = [], ("cuda:0", "cuda:1")

    def on_cpu(file, device, precision, threads, size):
        used.append(device)
        return TorchRuntime(file, "cpu", "fp32", 1)

    monkeypatch.setattr("geodamage.learn.blending.runtime_for", on_cpu)
    for module in ("learn.blending", "pipeline.predicting.engine"):
        monkeypatch.setattr(f"geodamage.{module}.find_devices", lambda asked: gpus)
    for number in range(6):
        write_image(f"in/{number}.tif", painted(64, 64, red=[(0, 0, number, 10)]))
    cli(f"predict in --model {model} -o out")
    assert sorted(used) == sorted(gpus * 3)
    assert [(read(f"out/{n}.tif") == 100).sum() for n in range(6)] == [0, 10, 20, 30, 40, 50]
