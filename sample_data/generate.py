"""Write the synthetic sample data: orthomosaics of a storm-hit village, with exact labels."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas
import houses
import numpy as np
import pyogrio
import rasterio
import scenery
import shapely
from canvas import UTM, Canvas, Rng, blob
from shapely import Polygon

Layers = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class Site:
    name: str
    seed: int
    west: float
    north: float
    size: int
    houses: int
    taken: str
    sun: float  # degrees anticlockwise from east
    light: tuple[float, float, float]  # gain of each band
    pixel: float = 0.05
    crs: str = UTM
    collar: bool = False
    wreck: bool = False


SITES = {
    "train": [
        Site("village_a", 1, 680200, 1686400, 1700, 24, "2017:10:02 09:40:00", -25,
             (1.03, 1.0, 0.95), collar=True, wreck=True),
        Site("village_b", 2, 680400, 1686450, 1800, 19, "2017:10:02 14:55:00", 205,
             (0.92, 0.94, 0.98), pixel=0.04, wreck=True),
        Site("village_c", 3, 680250, 1686200, 1750, 22, "2017:10:03 11:10:00", -65,
             (1.07, 1.06, 1.05), crs="EPSG:4326", collar=True),
    ],
    "test": [
        Site("village_d", 4, 680500, 1686250, 1664, 23, "2017:10:04 13:30:00", 235,
             (1.0, 0.99, 0.99), collar=True),
    ],
}  # fmt: skip


def valid_area(canvas: Canvas, rng: Rng, site: Site) -> Polygon:
    extent = canvas.extent()
    if not site.collar:
        return extent
    reach = canvas.side * (0.6 if site.crs == UTM else 0.53)
    return blob(rng, extent.centroid.x, extent.centroid.y, reach, 26, 0.07).intersection(extent)


def paint_houses(
    canvas: Canvas, rng: Rng, standing: list[houses.House], sun: float
) -> list[tuple[str, Polygon]]:
    painters = {"decking": houses.paint_decking, "hole": houses.paint_hole}
    stains = canvas.noise(rng, 1.8, 0.6, 0.2)
    # Dealt in turn, so every image has every colour, the rusty and dark ones too.
    palette = rng.permutation(houses.ROOFS)
    labels = []
    for i, house in enumerate(standing):
        colour = palette[i % len(palette)] + rng.normal(0, 4, 3)
        houses.paint_roof(canvas, rng, house, colour, sun, stains)
        for name, shape in houses.make_damage(rng, house) if i % 3 != 2 else []:
            painters[name](canvas, rng, house.frame, shape)
            labels.append((name, shape))
    return labels


def paint_village(canvas: Canvas, rng: Rng, site: Site, valid: Polygon) -> Layers:
    sun, extent = np.radians(site.sun), canvas.extent()
    street, track = scenery.make_roads(canvas, rng)
    roads = street.union(track)
    built = houses.place_houses(rng, valid.buffer(-1.8), roads, site.houses)
    wrecks, standing = (built[:1], built[1:]) if site.wreck else ([], built)
    footprints = shapely.union_all([house.footprint for house in built])
    trees = scenery.place_trees(rng, extent, footprints.union(roads))

    scenery.paint_ground(canvas, rng, street, track, footprints)
    scenery.paint_debris(canvas, rng, extent, 110)
    for house in standing[::2]:
        heap = blob(rng, *rng.choice(house.footprint.buffer(2).exterior.coords), 2.2, 8, 0.3)
        scenery.paint_debris(canvas, rng, heap, 16)
    scenery.paint_shadows(canvas, rng, standing, trees, sun)
    leaves = canvas.noise(rng, 0.14, 0.4)
    for tree in trees:
        scenery.paint_tree(canvas, rng, tree, sun, leaves)
    for wreck in wrecks:
        scenery.paint_wreck(canvas, rng, wreck)
    labels = paint_houses(canvas, rng, standing, sun)
    labels += [("ignore", wreck.footprint.buffer(1.2, quad_segs=2)) for wreck in wrecks]
    return {
        "labels": [{"class": name, "geometry": shape} for name, shape in labels],
        # An odd margin keeps the boundary off the pixel grid.
        "boundaries": [{"geometry": valid.buffer(-0.637, join_style="mitre")}],
        "buildings": [building(rng, site, i, house) for i, house in enumerate(built, 1)],
    }


def building(rng: Rng, site: Site, number: int, house: houses.House) -> dict[str, Any]:
    return {
        "building_id": f"{site.name[-1].upper()}{number:02}",
        "use": house.use,
        "residents": int(rng.integers(1, 8)) if house.use == "home" else 0,
        "geometry": house.footprint,
    }


def write_image(path: Path, canvas: Canvas, rng: Rng, site: Site, valid: Polygon) -> None:
    mask = np.full((site.size, site.size), 0 if site.collar else 255, np.uint8)
    mask[canvas.cells(valid).index] = 255
    rgb = canvas.rgb * site.light + rng.normal(0, 1.5, (*mask.shape, 1))
    bands = rgb.clip(0, 255).round().astype(np.uint8).transpose(2, 0, 1) * (mask > 0)
    alpha = site.crs != UTM
    if alpha:
        # JPEG would blur an alpha band and DEFLATE is too large; WebP keeps alpha lossless.
        bands = np.concatenate([bands, mask[None]])
        options = {"compress": "webp", "webp_level": 92, "photometric": "rgb", "alpha": "yes"}
    else:
        options = {"compress": "jpeg", "jpeg_quality": 90, "photometric": "ycbcr"}
    profile = {"width": site.size, "height": site.size, "count": len(bands), "dtype": "uint8"}
    profile |= {"crs": site.crs, "transform": canvas.transform, "tiled": True, **options}
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "w", **profile) as image:
        image.update_tags(TIFFTAG_DATETIME=site.taken)
        image.write(bands)
        if site.collar and not alpha:
            image.write_mask(mask)


def write_split(folder: Path, sites: list[Site]) -> None:
    layers: Layers = {}
    for site in sites:
        rng = np.random.default_rng(site.seed)
        canvas = Canvas(site.west, site.north, site.size, site.pixel, site.crs)
        valid = valid_area(canvas, rng, site)
        for name, rows in paint_village(canvas, rng, site, valid).items():
            layers.setdefault(name, []).extend(rows)
        write_image(folder / "images" / f"{site.name}.tif", canvas, rng, site, valid)
    for name, rows in layers.items():
        path = folder / f"{name}.gpkg"
        path.unlink(missing_ok=True)
        geopandas.GeoDataFrame(rows, crs=UTM).to_file(path, layer=name, SPATIAL_INDEX="NO")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path(__file__).parent)
    output = parser.parse_args().output
    # A GeoPackage records when it was written; a fixed date makes reruns byte-identical.
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "2017-10-05T00:00:00.000Z"})
    for split, sites in SITES.items():
        write_split(output / split, sites)


if __name__ == "__main__":
    main()
