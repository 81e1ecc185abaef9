"""Esri model definitions: the JSON beside a trained model, or in a folder of training chips."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyproj

from geodamage.errors import InputError, require, require_within
from geodamage.geo.crs import parse_crs
from geodamage.geo.polygons import class_name
from geodamage.limits import MAX_CLASSES, MAX_DEFINITION_BYTES
from geodamage.store.card import IMAGENET


def _whole(value: Any) -> int:
    """An editor may have written 256 as 256.0, or as text."""
    if not (number := float(value)).is_integer():
        raise ValueError(value)
    return int(number)


@dataclass(frozen=True)
class Definition:
    name: str  # for messages
    fields: dict[str, Any]

    @classmethod
    def parse(cls, content: bytes, name: object) -> "Definition":
        require(
            len(content) <= MAX_DEFINITION_BYTES,
            f"{name} is past the limit of {MAX_DEFINITION_BYTES >> 20} MB for a model definition.",
        )
        try:
            return cls(str(name), {**json.loads(content)})
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"{name} is not a model definition in JSON. ({error})") from error

    def _unusable(self, key: str) -> InputError:
        return InputError(f"{self.name} has no usable {key}. Save it again from ArcGIS.")

    def classes(self) -> list[tuple[int, str]]:
        """Each class's value in a label raster, and its name, in the order listed."""
        try:
            found = [
                (_whole(each["Value"]), class_name(each["Name"])) for each in self.fields["Classes"]
            ]
        except (KeyError, TypeError, ValueError):
            raise self._unusable("Classes") from None
        found = [(value, name) for value, name in found if value]  # 0 is background
        if not found or not all(name for _, name in found) or len(dict(found)) < len(found):
            raise self._unusable("Classes")
        require_within(MAX_CLASSES, len(found), "classes", self.name, "Make it with fewer.")
        return found

    def crs(self) -> str | None:
        try:
            given = self.fields["MinCellSize"]["spatialReference"]
            if code := given.get("latestWkid") or given.get("wkid"):
                return parse_crs(f"{'ESRI' if _whole(code) > 32767 else 'EPSG'}:{_whole(code)}")
            return parse_crs(given["wkt"])
        except (KeyError, TypeError, ValueError, AttributeError, InputError):
            return None

    def resolution(self) -> float:
        """In metres. Degrees and Web Mercator's units have no length without a place."""
        remedy = "Pass the pixel size that it was trained at, in metres, as --resolution."
        system = (crs := self.crs()) and pyproj.CRS(crs)
        try:
            sizes = [
                float(self.fields[key][axis])
                for key in ("MinCellSize", "MaxCellSize")
                for axis in "xy"
            ]
        except (KeyError, TypeError, ValueError):
            sizes = [0]
        if (
            not system
            or not system.is_projected
            or "Pseudo-Mercator" in system.name
            or not min(sizes) > 0
        ):
            raise InputError(f"{self.name} gives no cell size in metres or feet. {remedy}")
        require(
            max(sizes) <= 1.25 * min(sizes),
            f"{self.name} has cell sizes from {min(sizes):g} to {max(sizes):g}. {remedy}",
        )
        return float(f"{np.mean(sizes) * system.axis_info[0].unit_conversion_factor:.5g}")

    def require_mask2former(self) -> None:
        options = self.fields.get("Kwargs")
        kind = [
            self.fields.get("ModelName"),
            options.get("model") if isinstance(options, dict) else None,
        ]
        require(
            [class_name(part) for part in kind] == ["mmsegmentation", "mask2former"],
            f"{self.name} describes "
            f"{' '.join(str(part) for part in kind if part) or 'no trained model'}, "
            "and only MMSegmentation mask2former can be imported. For another type, import its "
            "training chips with import classified-tiles, and train on them.",
        )

    def window(self) -> int:
        try:
            size, width = (_whole(self.fields[key]) for key in ("ImageHeight", "ImageWidth"))
        except (KeyError, TypeError, ValueError):
            size = width = 0
        if size != width or not 32 <= size <= 4096:
            raise self._unusable("ImageHeight and ImageWidth")
        return -(-size // 32) * 32

    def bands(self) -> list[int]:
        """For each of the network's channels, its band of red, green and blue."""
        given = self.fields.get("ExtractBands") or [0, 1, 2]
        try:
            bands = [_whole(band) for band in given]
        except (TypeError, ValueError):
            bands = []
        require(
            sorted(bands) == [0, 1, 2],
            f"{self.name} takes the bands {given}, and geodamage reads only red, green and blue.",
        )
        return bands

    def normalisation(self) -> tuple[list[float], list[float]]:
        """The mean and deviation of RGB / 255. Scaling and standardising make one linear step."""
        if not (stats := self.fields.get("NormalizationStats")):
            by_band = np.argsort(self.bands())
            return np.take(IMAGENET["mean"], by_band).tolist(), np.take(
                IMAGENET["std"], by_band
            ).tolist()
        try:
            keys = ("band_min_values", "band_max_values", "scaled_mean_values", "scaled_std_values")
            low, high, mean, std = values = np.array([stats[key][:3] for key in keys], float)
        except (KeyError, TypeError, ValueError):
            raise self._unusable("NormalizationStats") from None
        if values.shape != (4, 3) or not (
            np.isfinite(values).all() and (high > low).all() and (std > 0).all()
        ):
            raise self._unusable("NormalizationStats")
        require(
            1 < high.max() <= 255,
            f"{self.name} was trained on values up to {high.max():g}, "
            "and geodamage predicts on 8-bit imagery.",
        )
        return ((low + mean * (high - low)) / 255).tolist(), (std * (high - low) / 255).tolist()
