"""`info`: what a file holds, and what would go wrong with it."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from geodamage import defaults
from geodamage.errors import InputError, require
from geodamage.geo.box import Box
from geodamage.geo.crs import crs_name, fits_crs
from geodamage.geo.files import RASTER_SUFFIXES, PathLike, files_in
from geodamage.geo.grid import known
from geodamage.geo.layer import CLASS_FIELDS, ClassRule
from geodamage.geo.polygons import class_name, describe_extent
from geodamage.geo.raster import open_raster, raster_session
from geodamage.geo.scene import Scene
from geodamage.geo.vectors import SUFFIXES, VectorSource, split_layer
from geodamage.pipeline.inputs.batch import find_images
from geodamage.store.assessment import read_summary
from geodamage.store.card import is_built_in, read_card
from geodamage.store.damage import damage_totals, is_damage_file, read_coverage
from geodamage.store.dataset import Dataset
from geodamage.store.geotiff import valid_share
from geodamage.store.prediction import NODATA, Prediction
from geodamage.store.provenance import TAG, Provenance
from geodamage.store.staging import MANIFEST

FEW_OBJECTS = 30
WEAK_F1 = 0.5

Facts = dict[str, Any]


def info(path: PathLike) -> Facts:
    """Facts about an image, polygon file, dataset, model, prediction, damage file or folder.

    Every answer has `kind`, `path`, and `problems`: what would stop or weaken a later step.
    """
    with raster_session():
        facts = _describe(str(path))
    problems = facts.pop("problems", [])
    return {"kind": facts["kind"], "path": str(path)} | facts | {"problems": problems}


def _describe(path: str) -> Facts:
    file, suffix = Path(path), Path(path).suffix.lower()
    if is_built_in(path) and not file.exists():
        return _model(path)
    if split_layer(path)[1] is not None:
        return _vectors(path)
    require(file.exists() or path.startswith("/vsi") or "://" in path, f"{path} does not exist.")
    if Dataset.find(file.parent if file.name == MANIFEST else file):
        return _dataset(Dataset.open(path))
    if suffix == ".safetensors":
        return _model(path)
    if suffix in (*SUFFIXES, ".csv") and file.name != MANIFEST:
        if summary := read_summary(path):
            return {"kind": "assessment"} | {
                k: summary[k] for k in ("states", "totals", "settings")
            }
        return _damage(path) if is_damage_file(path) else _vectors(path)
    if file.is_dir() or file.name == MANIFEST:
        return _folder(file if file.is_dir() else file.parent)
    return _raster(path)


def _folder(folder: Path) -> Facts:
    files = files_in(folder, (*RASTER_SUFFIXES, *SUFFIXES, ".safetensors"))
    contents, problems = [], []
    for file in (file for file in files if file.name != MANIFEST):
        try:
            contents.append(info(file))
            problems += contents[-1]["problems"]
        except InputError as error:
            problems.append(str(error))
    if images := files_in(folder, RASTER_SUFFIXES):
        try:
            find_images(images)  # refuses two of one name
        except InputError as error:
            problems.append(str(error))
    require(contents or problems, f"{folder} holds nothing that geodamage reads.")
    return {"kind": "folder", "contents": contents, "problems": problems}


def _raster(path: str) -> Facts:
    with open_raster(path) as dataset:
        facts = {"width": dataset.width, "height": dataset.height, "dtypes": list(dataset.dtypes)}
        made = Provenance.parse(dataset.tags().get(TAG))
        names = [class_name(text) for text in dataset.descriptions]
        has_scores = dataset.nodata == NODATA and all(names) and "red" not in names
    facts["made_by"] = made and asdict(made)
    try:
        return facts | (_prediction(path) if has_scores else _image(path))
    except InputError as error:
        return facts | {"kind": "image", "problems": [str(error)]}


def _prediction(path: str) -> Facts:
    file = Prediction.open(path)
    return {
        "kind": "prediction",
        "crs": crs_name(file.raster.grid.crs),
        "resolution": round(file.raster.grid.resolution, 6),
        "units": file.raster.grid.units,
        "classes": file.classes,
        "rules": {band.name: band.tags for band in file.bands},
    } | file.about


def _image(path: str) -> Facts:
    scene = Scene.open(Path(path).stem, [path])
    source, grid, problems = scene.sources[0], scene.grid, []
    share = valid_share(scene)
    facts = {
        "kind": "image",
        "crs": crs_name(grid.crs),
        "resolution": round(grid.resolution, 6),
        "units": grid.units,
        "rgb_bands": list(source.bands),
        "white_level": source.white,
        "mask": source.masking,
        "date": source.date,
        "valid_share": round(share, 2),
        "area_m2": known(share * grid.box.area * grid.pixel_area, 1),
    }
    corners = [Box.square(x, y, 8) for x in (0, grid.width - 8) for y in (0, grid.height - 8)]
    if any(valid.all() and not rgb.any() for rgb, valid in map(scene.read, corners)):
        problems.append(
            f"{path} has a black corner that is not masked, and would be taken for ground. "
            "If it is a collar, run: rio edit-info --nodata 0 FILE"
        )
    if not share:
        problems.append(f"{path} has no valid pixel where it was sampled: it may be all nodata.")
    if grid.in_pixels:
        return facts | {"problems": problems}
    try:
        working = scene.at(defaults.RESOLUTION).grid
        facts["prepared"] = {
            "crs": crs_name(working.crs),
            "width": working.width,
            "height": working.height,
        }
        if grid.resolution > 3 * defaults.RESOLUTION:
            problems.append(
                f"{path} has {grid.resolution:.2g} m pixels: small roof damage will not show."
            )
    except InputError as error:
        problems.append(str(error))
    return facts | {"problems": problems}


def _dataset(dataset: Dataset) -> Facts:
    objects, problems = dataset.totals["objects"], []
    for name in dataset.classes:
        if (count := objects.get(name, 0)) < FEW_OBJECTS:
            problems.append(
                f"Only {count} objects of class {name}: label more for a reliable model."
            )
    try:
        dataset.load()
    except InputError as error:
        problems.append(str(error))
    scenes = [
        {"name": s.name, "classes": s.classes, "size": s.size, "tiles": s.tiles}
        for s in dataset.scenes
    ]
    return {
        "kind": "dataset", "classes": dataset.classes, "resolution": dataset.resolution,
        "units": dataset.units, **dataset.totals, "scenes": scenes, "problems": problems,
    }  # fmt: skip


def _model(path: str) -> Facts:
    card = read_card(path)
    facts = {k: value for k, value in asdict(card).items() if k not in ("input_ranges", "probe")}
    history = facts["training"].pop("history", [])
    best = history[card.training["best_epoch"] - 1] if history else {}
    scores = {name: best.get(f"val_f1_{name}") for name in card.classes}
    problems = [
        f"{name} was not validated."
        if f1 is None
        else f"{name} reached only F1 {f1:.2f} on validation."
        for name, f1 in scores.items()
        if history and (f1 is None or f1 < WEAK_F1)
    ]
    return {"kind": "model", **facts, "val_f1": scores, "problems": problems}


def _damage(path: str) -> Facts:
    coverages = read_coverage(path)
    classes = list(dict.fromkeys(name for coverage in coverages for name in coverage.classes))
    counts, areas = damage_totals(Path(path), classes)
    missing = [
        source for coverage in coverages for source in coverage.sources if not Path(source).exists()
    ]
    return {
        "kind": "damage",
        "crs": crs_name(VectorSource.open(path).layers[0].crs),
        "classes": classes,
        "polygons": counts,
        "area_m2": areas,
        "coverage": [
            {
                "image": c.image,
                "area_m2": known(c.area_m2, 2),
                "date": c.date,
                "near_buildings": c.near_buildings,
            }
            for c in coverages
        ],
        "problems": [f"{source} is gone: pass --image for pictures." for source in missing],
    }


def _vectors(path: str) -> Facts:
    layers, problems = [], []
    for layer in VectorSource.open(path).layers:
        fields = list(layer.info["fields"])
        has_classes = any(name.strip().casefold() in CLASS_FIELDS for name in fields)
        polygons = layer.read(ClassRule() if has_classes else None)
        placed = layer.has_crs
        layers.append(
            {
                "name": layer.name,
                "crs": crs_name(layer.crs) if placed else None,
                "polygons": len(polygons),
                "fields": fields,
            }
            | ({"classes": dict(Counter(polygons.classes))} if has_classes else {})
        )
        if not placed:
            problems.append(f"{layer} has no CRS. Assign one.")
        elif len(polygons) and not fits_crs(corners := polygons.bounds.reshape(-1, 2), layer.crs):
            problems.append(
                f"{layer} spans {describe_extent(corners)}, which does not fit "
                f"{crs_name(layer.crs)}. Assign the right CRS."
            )
        if not has_classes:
            problems.append(
                f"{layer} has no class field: as labels it needs --class-field or --class."
            )
    return {"kind": "polygons", "layers": layers, "problems": problems}
