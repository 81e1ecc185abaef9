"""Polygons in pixel coordinates, rasterised by cell centre."""

from dataclasses import dataclass

import numpy as np
import shapely

from geodamage.geo.box import Box, touching
from geodamage.geo.runs import Runs, expand


@dataclass(frozen=True)
class Shapes:
    """Plain arrays, which unlike GEOS objects are safe to share between threads."""

    edges: np.ndarray  # x and y of the upper end, then of the lower; polygon after polygon
    first_edge: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, polygons: np.ndarray) -> "Shapes":
        rings, polygon_of_ring = shapely.get_rings(polygons, return_index=True)
        points, ring = shapely.get_coordinates(rings, return_index=True)
        # A level edge crosses no row of cell centres.
        ends = np.flatnonzero((ring[1:] == ring[:-1]) & (points[1:, 1] != points[:-1, 1]))
        rising = points[ends, 1] > points[ends + 1, 1]
        edges = np.hstack([points[ends + rising], points[ends + ~rising]])
        first_edge = np.searchsorted(polygon_of_ring[ring[ends]], np.arange(len(polygons) + 1))
        return cls(edges, first_edge, shapely.bounds(polygons).reshape(-1, 4))

    def __len__(self) -> int:
        return len(self.bounds)

    @property
    def box(self) -> Box:
        return Box.around(self.bounds.reshape(-1, 2)) if len(self) else Box(0, 0, 0, 0)

    def near(self, box: Box) -> "Shapes":
        """Only the polygons that may touch the box."""
        chosen = touching(self.bounds, box)
        edges, owner = self._edges_of(chosen)
        first_edge = np.searchsorted(owner, np.arange(len(chosen) + 1))
        return Shapes(edges, first_edge, self.bounds[chosen])

    def mask(self, box: Box, chosen: np.ndarray | None = None) -> np.ndarray:
        return self.runs(box, chosen).mask()

    def runs(self, box: Box, chosen: np.ndarray | None = None) -> Runs:
        return self.runs_and_overlaps(box, chosen)[0]

    def runs_and_overlaps(
        self, box: Box, chosen: np.ndarray | None = None
    ) -> tuple[Runs, np.ndarray]:
        """The pixels covered, each given to one polygon, and pairs of polygons that share some."""
        start, stop, owner = self._spans(
            box, touching(self.bounds, box) if chosen is None else chosen
        )
        order = np.argsort(start)
        start, stop, owner = start[order], stop[order], owner[order]
        reach = np.maximum.accumulate(stop)
        covered = np.append(0, reach)[:-1]
        shared = np.flatnonzero(start < covered)
        overlaps = np.column_stack([owner[shared], owner[np.searchsorted(reach, covered[shared])]])
        keep = stop > covered
        return Runs(box, np.maximum(start, covered)[keep], stop[keep], owner[keep]), overlaps

    def _edges_of(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first = self.first_edge[chosen]
        index, owner = expand(first, self.first_edge[chosen + 1] - first)
        return self.edges[index], owner

    def _spans(self, box: Box, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sorted along a row, a polygon's crossings pair up into the spans inside it."""
        edges, owner = self._edges_of(chosen)
        rows = np.ceil(edges[:, 1::2] - 0.5).clip(box.top, box.bottom).astype(np.int64)
        row, edge = expand(rows[:, 0], rows[:, 1] - rows[:, 0])
        x0, y0, x1, y1 = edges[edge].T
        x = x0 + (row + 0.5 - y0) * (x1 - x0) / (y1 - y0)
        column = np.floor(x + 0.5).clip(box.left, box.right).astype(np.int64)
        pixel = (row - box.top) * box.width + column - box.left
        owner, pixel = np.divmod(np.sort(owner[edge] * (box.area + 1) + pixel), box.area + 1)
        keep = pixel[::2] < pixel[1::2]
        return pixel[::2][keep], pixel[1::2][keep], chosen[owner[::2][keep]]
