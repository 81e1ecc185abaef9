"""Images with label masks: a raster of the same size, whose values or colours are classes."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader

from geodamage.errors import InputError, require
from geodamage.formats.labelled import BACKGROUND, Sample, subfolders
from geodamage.geo.box import Box
from geodamage.geo.files import RASTER_SUFFIXES, files_in
from geodamage.geo.grid import Grid
from geodamage.geo.layer import list_some
from geodamage.geo.polygons import Polygons, class_name
from geodamage.geo.raster import open_raster, reading
from geodamage.geo.trace import Fragments, join, trace_block, trace_blocks

LAYOUT = "the folders images/ and masks/. For other names, give the images' folder and --masks"
IMAGE_FOLDERS = ("images", "image", "img", "imgs")
MASK_FOLDERS = ("masks", "mask", "labels", "label", "annotations")
MASK_ENDING = re.compile(r"[-_. ](mask|label|lab|gt|seg)$", re.I)
SUFFIXES = (*RASTER_SUFFIXES, ".bmp", ".gif")
# Colours are numbered from here, apart from plain values.
COLOUR, OUTSIDE = 1 << 24, -(1 << 31)

Classes = Mapping[int, str]


def parse_classes(class_map: Mapping[str, str]) -> dict[int, str]:
    """From `3`, `#ff0000` or `255,0,0` to a class. 0 is background unless it is named."""
    require(class_map, "Name the masks' values, as in --class-map 1=decking --class-map 2=hole.")
    classes: dict[int, str] = {}
    for key, name in class_map.items():
        value = _value(str(key))
        require(
            classes.setdefault(value, class_name(name)) == class_name(name),
            f"--class-map gives {_spelling(value)} twice, with different classes. Keep one.",
        )
    return {0: BACKGROUND} | classes


def _value(text: str) -> int:
    try:
        if "," not in text and "#" not in text:
            return int(text)
        rgb = bytes(map(int, text.split(","))) if "," in text else bytes.fromhex(text.strip("# "))
        return int(_colour_values(np.frombuffer(rgb, np.uint8)))
    except ValueError:
        raise InputError(
            f"--class-map takes a mask's value or colour, such as 1 or '#ff0000', not '{text}'."
        ) from None


def _colour_values(rgb: np.ndarray) -> np.ndarray:
    """A grey colour is its plain value, as when a one-band mask was saved as RGB."""
    red, green, blue = rgb.astype(np.int32)
    return np.where((red == green) & (red == blue), red, COLOUR | red << 16 | green << 8 | blue)


def _spelling(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def samples_in(classes: Classes, folder: Path) -> list[Sample]:
    inner = {path.name.lower(): path for path in subfolders(folder)}
    images, masks = (
        next((inner[name] for name in names if name in inner), None)
        for names in (IMAGE_FOLDERS, MASK_FOLDERS)
    )
    return paired(classes, images, masks) if images and masks else []


def paired(classes: Classes, images: Path, masks: Path) -> list[Sample]:
    """A mask is named like its image, or with an ending such as `_mask`."""
    for folder in (images, masks):
        require(folder.is_dir(), f"{folder} is not a folder.")
    pictures, found = files_in(images, SUFFIXES), files_in(masks, SUFFIXES)
    if images.samefile(masks):
        found = [path for path in found if MASK_ENDING.search(path.stem)]
        pictures = sorted(set(pictures) - set(found))
    require(pictures, f"{images} holds no image.")
    by_name = _by_name(found, lambda stem: MASK_ENDING.sub("", stem)) | _by_name(found, str)
    samples = []
    for image in pictures:
        mask, *others = by_name.get(class_name(image.stem), [masks / f"{image.stem}_mask.png"])
        if others:
            raise InputError(f"{mask} and {others[0]} are both named like {image}. Keep one.")
        samples.append(Sample(image.stem, image, mask, partial(read_mask, mask, classes)))
    return samples


def _by_name(files: list[Path], name: Callable[[str], str]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in files:
        found.setdefault(class_name(name(file.stem)), []).append(file)
    return found


def read_mask(path: Path, classes: Classes, grid: Grid) -> tuple[Grid, Polygons]:
    require(path.is_file(), f"{path.parent} has no mask named like this image, as {path.name}.")
    with open_raster(str(path)) as mask, reading(str(path)):
        require(
            mask.shape == grid.box.shape,
            f"{path} is {mask.width} x {mask.height} px, and its image "
            f"{grid.width} x {grid.height}. They must be of one size.",
        )
        classes = _by_palette_index(mask, classes)
        return grid, trace_classes(grid, partial(read_values, mask), classes, path)


def trace_classes(
    grid: Grid, read: Callable[[Box], np.ndarray | None], classes: Classes, origin: Path
) -> Polygons:
    """The regions of each class, in pixels. `read` gives a block's values, or None for none."""
    values_of, waiting = defaultdict(list), defaultdict[str, list[Fragments]](list)
    for value, name in classes.items():
        values_of[name].append(value)
    values_of.pop(BACKGROUND, None)
    found = [("", join([]))]
    for block in trace_blocks(grid.box):
        if (values := read(block)) is None:
            continue
        present = _require_named(origin, values, classes)
        for name, own in values_of.items():
            if present.intersection(own):
                whole, fragments = trace_block(block, np.isin(values, own))
                found.append((name, whole))
                waiting[name].append(fragments)
    found += [(name, join(parts)) for name, parts in waiting.items()]
    polygons = Polygons.plain(np.concatenate([each.polygons() for _, each in found]), grid.crs)
    names = np.concatenate([np.full(len(each.pixels), name, object) for name, each in found])
    return replace(polygons, classes=names)


def _by_palette_index(mask: DatasetReader, classes: Classes) -> Classes:
    """In a palette mask, a class may be given by its index or by the colour that it shows."""
    if mask.colorinterp[0].name != "palette":
        return classes
    shown = {i: int(_colour_values(np.array(rgba[:3]))) for i, rgba in mask.colormap(1).items()}
    by_colour = {i: classes[value] for i, value in shown.items() if value and value in classes}
    named = {value: name for value, name in classes.items() if value or name != BACKGROUND}
    return {0: BACKGROUND} | by_colour | named


def read_values(mask: DatasetReader, block: Box) -> np.ndarray:
    inside = block & Box(0, 0, mask.width, mask.height)
    values = np.full(block.shape, OUTSIDE, np.int32)
    if inside.area:
        bands = mask.read((1, 2, 3) if mask.count >= 3 else (1,), window=inside.window)
        plane = _colour_values(bands) if len(bands) == 3 else bands[0]
        require(
            plane.dtype.kind != "f" or (plane == plane.round()).all(),
            f"{mask.name} holds fractions or NaN, and a mask holds whole numbers.",
        )
        values[inside.within(block)] = plane
    return values


def _require_named(path: Path, values: np.ndarray, classes: Classes) -> set[int]:
    """Returns the values that are present."""
    flat = values.ravel()
    present = set(np.unique(flat[np.flatnonzero(np.diff(flat)) + 1]).tolist()) | {int(flat[0])}
    unnamed = sorted(present - {*classes, OUTSIDE})
    require(
        not unnamed,
        f"{path} holds {list_some([_spelling(value) for value in unnamed], 12)}, which no class "
        f"is given for. Add --class-map VALUE=NAME, where NAME may be {BACKGROUND} or ignore. "
        "A mask must be saved without loss, and not as JPEG.",
    )
    return present
