"""Against counts of grid cells, on ragged polygons large enough to be subdivided."""

import cv2
import numpy as np
import pytest
import rasterio.features
import shapely

from geodamage.geo.overlay import SIMPLE_VERTICES, own_areas, shared_areas, without_overlaps


def ragged(seed):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(70, 70)), (0, 0), 1.2)
    labels = cv2.connectedComponents((noise > -0.12).view(np.uint8), connectivity=4)[1]
    found = dict(map(reversed, rasterio.features.shapes(labels, labels > 0)))
    polygons = np.array([shapely.geometry.shape(shape) for shape in found.values()])
    assert shapely.get_num_coordinates(polygons).max() > SIMPLE_VERTICES
    return shapely.make_valid(polygons), np.array([labels == label for label in found])


@pytest.mark.parametrize("seed", range(3))
def test_shared_and_own_areas(seed):
    layers = [ragged(seed + offset) for offset in (0, 10, 20)]
    (first, first_cells), (second, second_cells), _ = layers
    found, table = shared_areas(first, second), np.zeros((len(first), len(second)))
    table[found.first, found.second] = found.area
    assert table == pytest.approx((first_cells[:, None] & second_cells).sum((2, 3)))

    polygons, cells = map(np.concatenate, zip(*layers, strict=True))
    rank = np.random.default_rng(seed).integers(0, 3, len(polygons))
    taken, expected = np.zeros((70, 70), bool), np.zeros(len(polygons))
    for index in np.argsort(rank, kind="stable"):
        expected[index] = (cells[index] & ~taken).sum()
        taken |= cells[index]
    assert own_areas(polygons, rank) == pytest.approx(expected, abs=1e-6)
    assert shapely.area(without_overlaps(polygons, rank)) == pytest.approx(expected, abs=1e-6)
