"""Writing a Classified_Tiles folder that ArcGIS trains from."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pyproj
import rasterio

from geodamage.formats.chips import DEFINITION, STATISTICS
from geodamage.geo.grid import Grid
from geodamage.store.geodatabase import toolbox_name
from geodamage.store.styles import class_colours

CONTENTS = {"images", "labels", "map.txt", "stats.txt", DEFINITION, STATISTICS}
TOOLBOX_VALUES = {"decking": 1, "hole": 2}
BANDS = ["red", "green", "blue"]


def class_values(classes: list[str]) -> dict[str, int]:
    if set(classes) <= set(TOOLBOX_VALUES):
        return {name: TOOLBOX_VALUES[name] for name in classes}
    return {name: value for value, name in enumerate(classes, 1)}


class ChipFacts(NamedTuple):
    number: int
    levels: np.ndarray  # a histogram for each band
    pixels: np.ndarray  # of each label value
    objects: np.ndarray


def write_chip(
    folder: Path, number: int, grid: Grid, rgb: np.ndarray, labels: np.ndarray
) -> ChipFacts:
    placed = {} if grid.in_pixels else {"crs": grid.crs, "transform": grid.transform, "tfw": True}
    for kind, bands in (("images", rgb.transpose(2, 0, 1)), ("labels", labels[None])):
        with rasterio.open(
            folder / kind / f"{number:012}.tif", "w", "GTiff", grid.width, grid.height, len(bands),
            dtype="uint8", compress="deflate", zlevel=1, predictor=2, **placed,
        ) as dataset:  # fmt: skip
            dataset.write(bands)
        # rasterio raises nothing if the disk fills while it closes a file.
        with rasterio.open(dataset.name) as dataset:
            dataset.read(window=((grid.height - 1, grid.height), (0, 1)))
    levels = np.array(
        [cv2.calcHist([rgb], [band], None, [256], [0, 256]).ravel() for band in range(3)]
    )
    pixels, objects = np.bincount(labels.ravel(), minlength=256), np.zeros(256, int)
    for value in np.flatnonzero(pixels[1:]) + 1:
        objects[value] = cv2.connectedComponents((labels == value).view(np.uint8))[0] - 1
    return ChipFacts(number, levels.astype(np.int64), pixels, objects)


@dataclass
class Inventory:
    values: dict[str, int]
    size: int
    grid: Grid
    numbers: list[int] = field(default_factory=list)
    levels: np.ndarray = field(default_factory=lambda: np.zeros((3, 256), np.int64))
    sums: np.ndarray = field(default_factory=lambda: np.zeros((3, 256), np.int64))

    def add(self, chip: ChipFacts) -> None:
        self.numbers.append(chip.number)
        self.levels += chip.levels
        self.sums += [chip.pixels > 0, chip.objects, chip.pixels]

    def write(self, folder: Path) -> None:
        chips, objects, pixels = self.sums[:, list(self.values.values())].tolist()
        names = [toolbox_name(name) for name in self.values]
        colours = class_colours(list(self.values)).values()
        classes = list(zip(self.values.values(), names, colours, strict=True))
        bands = [_band(levels) for levels in self.levels]
        shared = {
            "MetaDataMode": "Classified_Tiles",
            **dict.fromkeys(("MinCellSize", "MaxCellSize"), self._cell()),
            "InputRastersProps": {"RasterCount": 1, "SensorName": "", "BandNames": BANDS},
        }
        definition = shared | {
            "ImageHeight": self.size, "ImageWidth": self.size, "CropTileMode": "Fixed_Size",
            "ImageSpaceUsed": "PIXEL_SPACE" if self.grid.in_pixels else "MAP_SPACE",
            "Classes": [{"Value": v, "Name": n, "Color": c} for v, n, c in classes],
            "AllTilesStats": [
                {"BandName": name, "Min": b["Min"], "Max": b["Max"], "Mean": b["M1"],
                 "StdDev": (b["M2"] / b["Num"]) ** 0.5}
                for name, b in zip(BANDS, bands, strict=True)
            ],
        }  # fmt: skip
        statistics = shared | {
            "Version": 2, "NumBands": 3, "TileSizeX": self.size, "TileSizeY": self.size,
            "NumClasses": len(classes), "NumTiles": len(self.numbers),
            "NextTileIndex": self.numbers[-1] + 1, "BandStatsState": bands,
            "Classes": [{"ClassValue": v, "ClassName": n, "Color": c} for v, n, c in classes],
            "FeatureStats": {
                "NumImagesTotal": len(self.numbers), "NumFeaturesTotal": sum(objects),
                "NumImagesPerClass": chips, "NumFeaturesPerClass": objects,
            },
            "ClassPixelStats": {
                "NumImagesTotal": len(self.numbers), "NumPixelsTotal": sum(pixels),
                "NumImagesPerClass": chips, "NumPixelsPerClass": pixels,
            },
        }  # fmt: skip
        rows = zip(names, self.values.values(), chips, objects, pixels, strict=True)
        texts = {
            DEFINITION: json.dumps(definition, indent=2),
            STATISTICS: json.dumps(statistics, indent=2),
            "map.txt": "".join(f"images\\{n:012}.tif  labels\\{n:012}.tif\n" for n in self.numbers),
            "stats.txt": f"images = {len(self.numbers)} *3*{self.size}*{self.size}\n"
            "name\tvalue\timages\tfeatures\tpixels\n"
            + "".join("\t".join(map(str, row)) + "\n" for row in rows),
        }
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8", newline="\r\n")

    def _cell(self) -> dict[str, Any]:
        system = pyproj.CRS(self.grid.crs)
        code = None if self.grid.in_pixels else system.to_epsg()
        place = {"wkid": code, "latestWkid": code} if code else {"wkt": system.to_wkt("WKT1_ESRI")}
        return {
            "x": abs(self.grid.transform.a),
            "y": abs(self.grid.transform.e),
            "spatialReference": None if self.grid.in_pixels else place,
        }


def _band(levels: np.ndarray) -> dict[str, float]:
    values, count, present = np.arange(256.0), int(levels.sum()), np.flatnonzero(levels).tolist()
    mean = float(levels @ values / count)
    spread = float(levels @ (values - mean) ** 2)
    return {"Min": present[0], "Max": present[-1], "M1": mean, "M2": spread, "Num": count}
