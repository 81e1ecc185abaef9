"""Damage files: the polygons, and per image the ground that was predicted."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from affine import Affine

from geodamage.errors import require
from geodamage.geo.crs import area_scale, is_pixels, metric_crs, reproject, same_crs
from geodamage.geo.files import digest
from geodamage.geo.grid import Grid, known
from geodamage.geo.layer import ClassRule, Layer, polygon_layers
from geodamage.geo.raster import require_size
from geodamage.geo.trace import Regions
from geodamage.geo.vectors import VectorSource, damage_layers
from geodamage.store.geodatabase import is_geodatabase, legal_name, toolbox_name
from geodamage.store.geopackage import BatchedLayer, Writer, layer_names, read_only, unedited
from geodamage.store.provenance import require_format
from geodamage.store.styles import categorised_style, class_colours, outline_style

FORMAT_VERSION = 1
DAMAGE, COVERAGE = "damage", "coverage"
FIELDS = {"id": object, "image": object, "class": object, "area_m2": float, "confidence": float}


@dataclass(frozen=True)
class Coverage:
    image: str
    grid: Grid
    classes: list[str]
    ground: np.ndarray  # polygons in the grid's pixels
    sources: list[str]
    date: str | None = None
    near_buildings: float | None = None
    before: Sequence[str] = ()  # the earlier imagery of a pair
    shift: Sequence[float] = (0, 0)  # how far the image was moved onto that, in the grid's CRS

    @property
    def area_m2(self) -> float:
        return float(shapely.area(self.ground).sum()) * self.grid.pixel_area

    def row(self) -> dict[str, Any]:
        return {
            "image": self.image,
            "classes": json.dumps(self.classes, ensure_ascii=False),
            "area_m2": self.area_m2,
            "near_buildings_m": np.nan
            if self.near_buildings is None
            else float(self.near_buildings),
            "date": self.date,
            "source": "\n".join(self.sources) or None,
            "before": "\n".join(self.before),
            "shift": json.dumps(self.shift),
            "resolution": self.grid.resolution,
            "crs": self.grid.crs,
            "transform": json.dumps(self.grid.transform[:6]),
            "width": self.grid.width,
            "height": self.grid.height,
            "format_version": FORMAT_VERSION,
        }

    def outline(self, crs: str) -> shapely.MultiPolygon:
        # A long straight edge is a curve in another CRS.
        ground = (
            self.ground if same_crs(crs, self.grid.crs) else shapely.segmentize(self.ground, 1024)
        )
        return shapely.MultiPolygon(list(self.grid.polygons_to_world(ground, crs)))


def layers_of(path: Path, images: Sequence[str]) -> dict[str, str]:
    """The layer for each image's polygons. In a geodatabase each has its own, as in the toolbox."""
    if not is_geodatabase(path):
        return dict.fromkeys(images, DAMAGE)
    layers, owners = {image: legal_name(image) for image in images}, {COVERAGE: "the coverage"}
    for image, layer in layers.items():
        owner = owners.setdefault(layer.casefold(), image)
        require(owner == image, f"{owner} and {image} would share a layer of {path}. Rename one.")
    return layers


class DamageWriter:
    def __init__(
        self,
        package: Writer,
        crs: str,
        classes: Sequence[str],
        min_area: float,
        layers: Mapping[str, str],
    ) -> None:
        self.package, self.crs, self.classes, self.min_area = package, crs, classes, min_area
        self.spell = toolbox_name if is_geodatabase(package.path) else str
        fields = {self.spell(k) if k == "class" else k: kind for k, kind in FIELDS.items()}
        fields |= {"area_px": float} if is_pixels(crs) else {}
        named = {name: BatchedLayer(package, name, fields, crs) for name in set(layers.values())}
        self.layers = {image: named[name] for image, name in layers.items()}
        self.latest: BatchedLayer | None = None

    def add(self, image: str, names: Sequence[str], grid: Grid, regions: Regions) -> None:
        """Each region takes the class of its highest total."""
        if len(regions.pixels):
            best, confidence = best_class(regions.totals, regions.pixels)
            polygons = regions.polygons(grid.to_world(regions.points, self.crs))
            ids = region_ids(image, names, best, grid, regions)
            self._add(image, grid, polygons, ids, names, best, regions.pixels, confidence)

    def add_outlines(
        self, image: str, names: Sequence[str], grid: Grid, outlines: np.ndarray, means: np.ndarray
    ) -> None:
        """Any polygons in pixels, with the mean score of each class in them."""
        best, confidence = best_class(means, np.ones(len(means)))
        texts = shapely.to_wkt(shapely.normalize(grid.polygons_to_world(outlines)), 3)
        ids = [digest([image, names[k], text])[:16] for k, text in zip(best, texts, strict=True)]
        polygons, pixels = grid.polygons_to_world(outlines, self.crs), shapely.area(outlines)
        self._add(image, grid, polygons, np.array(ids, object), names, best, pixels, confidence)

    def _add(
        self, image: str, grid: Grid, polygons: np.ndarray, ids: np.ndarray, names: Sequence[str],
        best: np.ndarray, pixels: np.ndarray, confidence: np.ndarray,
    ) -> None:  # fmt: skip
        sizes = (pixels * grid.resolution**2).round(9)
        if not (keep := sizes >= self.min_area).any():
            return
        if self.latest and self.latest is not self.layers[image]:
            self.latest.flush()  # lest every image's layer hold a batch
        self.latest = self.layers[image]
        labels = (ids[keep], image, np.array([*map(self.spell, names)], object)[best[keep]])
        if grid.in_pixels:
            self.latest.add(polygons[keep], *labels, np.nan, confidence[keep], sizes[keep])
        else:
            self.latest.add(polygons[keep], *labels, sizes[keep], confidence[keep])

    def finish(self, coverages: Sequence[Coverage]) -> None:
        for layer in dict.fromkeys(self.layers.values()):
            layer.flush()
        rows = [coverage.row() for coverage in coverages]
        fields = {name: [row[name] for row in rows] for name in rows[0]}
        outlines = shapely.to_wkb([coverage.outline(self.crs) for coverage in coverages])
        self.package.add(COVERAGE, fields, outlines, self.crs, kind="MultiPolygon")
        self.package.add_style(DAMAGE, categorised_style("class", class_colours(self.classes)))
        self.package.add_style(COVERAGE, outline_style())


def best_class(totals: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its column, and its mean score. Of two alike the later wins, which is the worse grade."""
    best = totals.shape[1] - 1 - totals[:, ::-1].argmax(1)
    return best, (totals[np.arange(len(best)), best] / pixels / 100).round(4)


def region_ids(
    image: str, names: Sequence[str], best: np.ndarray, grid: Grid, regions: Regions
) -> np.ndarray:
    """64-bit hashes of image, class and corners, whatever the grid's extent or the output's CRS."""
    origin = np.floor(np.array([grid.transform.c, -grid.transform.f]) / grid.resolution + 0.4321)
    x, y = (regions.points + origin.astype(np.int64)).astype(np.uint64).T
    seeds = np.array([int(digest([image, name])[:16], 16) for name in names], np.uint64)
    firsts = regions.first_point[regions.first_ring]
    sums = np.add.reduceat(_mix(_mix(x ^ seeds[best].repeat(np.diff(firsts))) + y), firsts[:-1])
    return (
        np.frombuffer(_mix(sums).astype(">u8").tobytes().hex().encode(), "S16")
        .astype(str)
        .astype(object)
    )


def _mix(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def damage_totals(
    path: Path, classes: Sequence[str]
) -> tuple[dict[str, int], dict[str, float | None]]:
    """The number and area of each class's polygons. An editor leaves their stored areas stale."""
    source = VectorSource.open(path)
    counts, areas = (Counter[str](dict.fromkeys(classes, 0)) for _ in range(2))
    if not is_geodatabase(path) and unedited(path, DAMAGE):
        query = f"SELECT class, count(*), total(area_m2) FROM {DAMAGE} GROUP BY class"
        with closing(read_only(path)) as database:
            rows = database.execute(query).fetchall()
    else:
        grids = {source.layer_for(each.image): each.grid for each in read_coverage(str(path))}
        rows = [row for layer, grid in grids.items() for row in _measured(layer, grid)]
    for name, count, area in rows:
        counts[name] += count
        areas[name] += area
    in_pixels = is_pixels(source.layers[0].crs)
    return dict(counts), {k: None if in_pixels else known(area, 4) for k, area in areas.items()}


def _measured(layer: Layer, grid: Grid) -> list[tuple[str, int, float]]:
    found, crs = layer.read(ClassRule()), metric_crs(grid.crs, *grid.centre)
    placed = reproject(found.geometries, found.crs, crs)
    areas = shapely.area(placed) * area_scale(crs, placed)
    return [(n, len(found.of_class(n)), areas[found.classes == n].sum()) for n in found.names]


def is_damage_file(path: str) -> bool:
    layers = polygon_layers(path)
    return any(layer.is_coverage for layer in layers) and bool(damage_layers(layers))


def images_in(path: Path) -> set[str]:
    """Those that an existing damage file covers."""
    exists = COVERAGE in layer_names(path) and is_damage_file(str(path))
    return {each.image for each in read_coverage(str(path))} if exists else set()


def read_coverage(path: str) -> list[Coverage]:
    meta, _, wkb, columns = pyogrio.raw.read(path, layer=COVERAGE)
    found = []
    for outline, *values in zip(shapely.from_wkb(wkb), *columns, strict=True):
        # A geodatabase calls the date `date_`.
        row = {name.rstrip("_"): v for name, v in zip(meta["fields"], values, strict=True)}
        require_format(path, row["format_version"], FORMAT_VERSION)
        transform = Affine(*json.loads(row["transform"]))
        grid = Grid(row["crs"], transform, int(row["width"]), int(row["height"]))
        require_size(grid, f"{row['image']} in {path}")
        parts = reproject(shapely.get_parts(outline), meta["crs"], grid.crs)
        near = None if np.isnan(row["near_buildings_m"]) else float(row["near_buildings_m"])
        ground, sources = (
            grid.polygons_to_pixels(parts, grid.crs),
            (row["source"] or "").splitlines(),
        )
        found.append(
            Coverage(
                row["image"], grid, json.loads(row["classes"]), ground, sources, row["date"], near,
                (row["before"] or "").splitlines(), json.loads(row["shift"]),
            )
        )  # fmt: skip
    return found
