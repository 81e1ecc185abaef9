"""Seeded property tests of the grid, rasterising, tracing and blending arithmetic."""

import threading
import time

import numpy as np
import pytest
import rasterio.features
import shapely
from affine import Affine

from geodamage.geo.blocks import Workers
from geodamage.geo.box import Box
from geodamage.geo.crs import parse_crs
from geodamage.geo.grid import Grid
from geodamage.geo.groups import connected_groups
from geodamage.geo.lattice import Lattice
from geodamage.geo.runs import Runs
from geodamage.geo.shapes import Shapes
from geodamage.geo.trace import join, trace_block, trace_blocks
from geodamage.pipeline.tiling.choice import TileLattice, TileRule
from tests.made import UTM, X, Y

seeds = pytest.mark.parametrize("seed", range(20))


def random_polygons(rng, count, side):
    blobs = [
        shapely.make_valid(
            shapely.Polygon(rng.uniform(-5, side + 5, 2) + rng.normal(0, 9, (7, 2))),
            method="structure",
        )
        for _ in range(count)
    ]
    return shapely.get_parts(blobs)


@seeds
def test_split_covers_each_pixel_once(seed):
    rng = np.random.default_rng(seed)
    left, top = rng.integers(-50, 50, 2).tolist()
    box = Box(left, top, left + int(rng.integers(1, 90)), top + int(rng.integers(1, 90)))
    seen = np.zeros(box.shape, int)
    for part in box.split(int(rng.integers(1, 40))):
        seen[part.within(box)] += 1
    assert (seen == 1).all()


@seeds
def test_resampled_grid_is_snapped_tight_and_stable(seed):
    rng = np.random.default_rng(seed)
    size = rng.uniform(0.02, 0.2)
    transform = Affine.translation(X + rng.random(), Y + rng.random()) @ Affine.rotation(
        rng.uniform(0, 360)
    )
    grid = Grid(
        parse_crs(UTM), transform @ Affine.scale(size, -size), *rng.integers(1, 3000, 2).tolist()
    )
    target = grid.resampled(0.05)
    origin = np.array([target.transform.c, target.transform.f]) / 0.05
    assert origin == pytest.approx(origin.round(), abs=1e-5)
    corners = grid.pixels_in(target, grid.box.corners)
    slack = np.append(corners.min(0), (target.width, target.height) - corners.max(0))
    assert ((slack > -1e-3) & (slack < 1)).all()
    assert target.resampled(0.05) is target


@seeds
def test_rasterising_agrees_with_gdal(seed):
    rng = np.random.default_rng(seed)
    polygons, box = random_polygons(rng, 12, 80), Box(7, 11, 70, 64)
    expected = rasterio.features.rasterize(polygons, box.shape, transform=Affine.translation(7, 11))
    assert np.array_equal(Shapes.of(polygons).mask(box), expected)
    assert np.array_equal(Shapes.of(polygons).near(box).mask(box), expected)


@seeds
def test_run_algebra_agrees_with_masks(seed):
    rng, box = np.random.default_rng(seed), Box(3, 4, 30, 21)
    first, second = rng.random((2, *box.shape)) < rng.choice([0, 0.2, 0.8, 1], (2, 1, 1))
    a, b = Runs.from_mask(box, first), Runs.from_mask(box, second)
    assert np.array_equal((a & b).mask(), first & second)
    assert np.array_equal((a - b).mask(), first & ~second)
    assert (a & b).area == (first & second).sum()


@seeds
def test_tracing_in_blocks_equals_gdal_on_the_whole(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(1, 60, 2)) < rng.uniform(0.2, 0.95)
    values = rng.integers(0, 100, mask.shape)
    frame = Box(0, 0, *mask.shape[::-1]).grow(1)
    planes = np.array([np.pad(values, 1), 2 * np.pad(values, 1)])
    traced = [
        trace_block(box, np.pad(mask, 1)[box.within(frame)].copy(), planes[:, *box.within(frame)])
        for box in trace_blocks(frame.grow(-1), int(rng.integers(2, 30)))
    ]
    regions = [whole for whole, _ in traced] + [join(part for _, part in traced)]
    polygons = np.concatenate([each.polygons() for each in regions])
    expected = [
        shapely.geometry.shape(s) for s, _ in rasterio.features.shapes(mask.view(np.uint8), mask)
    ]
    assert shapely.is_valid(polygons).all()
    assert sorted(shapely.to_wkt(shapely.normalize(polygons))) == sorted(
        shapely.to_wkt(shapely.normalize(expected))
    )
    assert np.array_equal(np.concatenate([each.pixels for each in regions]), shapely.area(polygons))
    totals = [values[rasterio.features.rasterize([p], mask.shape) > 0].sum() for p in polygons]
    assert np.vstack([each.totals for each in regions]).tolist() == [[t, 2 * t] for t in totals]


@seeds
def test_groups_agree_with_reachability(seed):
    pairs = np.random.default_rng(seed).integers(0, 40, (30, 2))
    linked = np.eye(40, dtype=bool)
    linked[pairs[:, 0], pairs[:, 1]] = linked[pairs[:, 1], pairs[:, 0]] = True
    assert np.array_equal(connected_groups(40, pairs), np.linalg.matrix_power(linked, 40).argmax(1))


@seeds
def test_blend_weights_sum_to_one_however_blocks_fall(seed):
    rng = np.random.default_rng(seed)
    extent, size = Box(0, 0, *rng.integers(1, 400, 2).tolist()), int(rng.choice([32, 64, 96]))
    lattice, frame = (
        Lattice(extent, size, int(rng.integers(0, size * 3 // 8 + 1))),
        extent.grow(size),
    )
    total = np.zeros(frame.shape)
    for block in extent.split(int(rng.integers(size, 200))):
        from_earlier = total[block.within(frame)]
        assert not from_earlier[lattice.spill(block) :, lattice.spill(block) :].any()
        for window in lattice.windows(block):
            total[window.within(frame)] += np.outer(*lattice.weights(window))
    assert total[extent.within(frame)] == pytest.approx(1, abs=1e-5)


@seeds
def test_tile_lattice_finds_exactly_the_tiles_touched(seed):
    rng = np.random.default_rng(seed)
    rule = TileRule(32, int(rng.integers(4, 50)), 0, 0, paper=seed % 2 == 0, seed=0)
    lattice = TileLattice.over(Box(0, 0, *rng.integers(20, 150, 2).tolist()), rule)
    bounds = shapely.bounds(random_polygons(rng, 8, 150))
    tiles = shapely.box(*lattice.boxes(np.arange(len(lattice))).T)
    expected = np.argwhere(
        shapely.area(shapely.intersection(shapely.box(*bounds.T)[:, None], tiles)) > 0
    )
    assert np.column_stack(lattice.pairs(bounds)).tolist() == expected.tolist()


def test_workers_keep_order_and_read_only_a_little_ahead():
    started, lock = [], threading.Lock()

    def work(number):
        with lock:
            started.append(number)
        time.sleep(0.002 * (number % 3))
        return number

    for expected, found in enumerate(Workers(3).map(work, range(60))):
        assert found == expected
        assert max(started) <= expected + 7
