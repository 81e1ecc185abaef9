"""`predict`: imagery and models into rasters of scores."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from geodamage import defaults
from geodamage.errors import require, require_choice
from geodamage.geo.crs import PIXELS
from geodamage.geo.files import PathLike, Paths, as_list
from geodamage.geo.raster import raster_session
from geodamage.geo.scene import Scene
from geodamage.learn.blending import BlockTask, Pass
from geodamage.pipeline.inputs.areas import clip, open_areas, stamps
from geodamage.pipeline.inputs.batch import (
    BatchResult,
    Destination,
    Image,
    Outcome,
    are_small,
    each_image,
    find_images,
)
from geodamage.pipeline.inputs.pairs import Earlier
from geodamage.pipeline.predicting.adaptation import Adaptation
from geodamage.pipeline.predicting.engine import open_engine
from geodamage.pipeline.predicting.estimate import Estimate, Estimator
from geodamage.pipeline.predicting.passes import output_bands, plan_passes, require_pairing
from geodamage.pipeline.predicting.scene import first_block, ground_near, predict_scene
from geodamage.progress import log
from geodamage.store import geotiff
from geodamage.store.card import Card
from geodamage.store.provenance import Provenance
from geodamage.store.staging import refuse_inputs

MEASURING_SLACK = 1.1  # imagery sold as 0.3 m may be 0.31
TOO_COARSE = "Use finer imagery, or a model from a dataset with a coarser --resolution."


def predict(
    images: Paths,
    output: PathLike,
    *,
    models: Paths | None = None,
    before: Paths = (),
    max_shift: float = defaults.MAX_SHIFT,
    boundary: PathLike | None = None,
    buildings: PathLike | None = None,
    near_buildings: float | None = None,
    mosaic: str | None = None,
    size: int | None = None,
    padding: int | None = None,
    recipe: str = defaults.RECIPE,
    adapt: bool = False,
    tta: bool = False,
    device: str = defaults.DEVICE,
    precision: str = defaults.PRECISION,
    block_size: int = defaults.BLOCK_SIZE,
    scheduler: str | None = None,
    creation_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
) -> BatchResult | Estimate:
    """Write a band of scores per class for each image. With `dry_run`, only estimate the job.

    With no `models`, the built-in one is used.
    """
    require_choice("--precision", precision, defaults.PRECISIONS)
    require(
        (buildings is None) == (near_buildings is None),
        "--near-buildings and --buildings go together.",
    )
    require(
        near_buildings is None or 0 <= near_buildings <= 1000,
        "--near-buildings must be from 0 to 1000 metres.",
    )
    require(0 < block_size <= 16384, "--block-size must be from 1 to 16384 pixels.")
    found, passes = find_images(images, mosaic), plan_passes(models, recipe, size, padding, tta)
    areas, footprints = open_areas(boundary), open_areas(buildings)
    earlier = Earlier.open(before, len(found), max_shift)
    require_pairing(passes, earlier is not None)
    destination = Destination.open(output, "predict", found, overwrite or dry_run)
    if earlier:
        refuse_inputs(map(destination.path_for, found), [each.paths[0] for each in earlier.images])
    output_bands(passes)  # refuses models that cannot share a file
    options, card = geotiff.creation_options(creation_options), passes[0].model.card
    assume = PIXELS if card.units == "px" else None
    settings: dict[str, Any] = {"size": size, "padding": padding, "recipe": recipe, "tta": tta}
    settings |= {"adapt": adapt, "precision": precision, "max_shift": earlier and earlier.max_shift}
    settings |= {"near_buildings": near_buildings, "co": options}

    def to_predict(scene: Scene) -> Scene:
        seen = _as_model_sees(scene, card)
        return clip(earlier.aligned(seen) if earlier else seen, areas)

    def as_given(image: Image) -> Scene:
        scene = Scene.open(*image, assume=assume)
        return earlier.paired(scene) if earlier else scene

    def open_scene(image: Image) -> Scene:
        return to_predict(as_given(image))

    def plan(scene: Scene, passes: tuple[Pass, ...]) -> BlockTask:
        wanted = None
        if footprints and near_buildings is not None:
            near = footprints.for_image(scene.name, scene.grid)
            wanted = ground_near(near, scene, near_buildings)
        block = first_block(scene, passes, block_size)
        return BlockTask(scene, block, wanted, passes, device, precision, threads)

    def predict_image(image: Image) -> Outcome:
        scene, path = as_given(image), destination.path_for(image)
        inputs = [
            *image.paths,
            *as_list(before),
            *(each.model.origin for each in passes),
            boundary,
            buildings,
        ]
        state = stamps(scene, areas, footprints) + [each.model.sha256 for each in passes]
        state += [adaptation.stamp] if adaptation else []
        made = Provenance.of("predict", path, inputs, settings, state)

        def write() -> None:
            seen = to_predict(scene)
            used = adaptation.of(passes, device) if adaptation else passes
            predict_scene(plan(seen, used), engine, path, made, options)

        return destination.produce(image, made, write)

    with raster_session():
        if dry_run:
            estimator = Estimator()
            outcomes = each_image(found, lambda each: estimator.add(plan(open_scene(each), passes)))
            return estimator.total(outcomes, Path(output))
        adaptation = Adaptation(found, open_scene, Path(output), passes) if adapt else None
        with open_engine(scheduler, device, threads, len(found) > 1 and are_small(found)) as engine:
            outcomes = each_image(found, predict_image, engine.images)
    if adaptation:
        adaptation.remove()
    return destination.finish(outcomes)


def _as_model_sees(scene: Scene, card: Card) -> Scene:
    if scene.grid.units == card.units:
        coarsest, limit = scene.coarsest, max(card.measured_range, default=math.inf)
        require(
            coarsest <= MEASURING_SLACK * limit,
            f"{scene.path} has {coarsest:.2g} {card.units} pixels, and the model is known to work "
            f"only up to {limit:g} {card.units}: it would miss the damage. {TOO_COARSE}",
        )
        return scene.at(card.resolution, remedy=TOO_COARSE)
    if card.units == "px":
        return scene.at(card.resolution * scene.grid.resolution)
    log.warning(f"{scene.name} has no known scale, so the model takes it pixel for pixel.")
    return scene
