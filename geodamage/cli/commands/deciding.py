"""The commands that end in something to act on."""

from typing import Annotated

from geodamage import defaults
from geodamage.cli import options as o
from geodamage.cli.app import app, example
from geodamage.cli.invoke import invoke
from geodamage.cli.options import option, output


@app.command(
    epilog=example("assess damage.gpkg --buildings homes.gpkg --pitch 25 -o buildings.gpkg")
)
def assess(
    damage: o.Damage,
    output: Annotated[str, output("FILE", "A .gpkg, .gdb, .csv or .xlsx file.")],
    buildings: Annotated[
        str | None,
        option("--buildings", "VECTOR", "Footprints, if not the buildings in the damage file."),
    ] = None,
    images: o.ImagesOption = None,
    mosaic: o.Mosaic = None,
    review: o.Review = None,
    where: o.Where = None,
    dsm: o.Dsm = None,
    pitch: o.Pitch = None,
    zones: o.Zones = None,
    grid: o.GridSide = None,
    population: o.Population = None,
    settings: o.Settings = None,
    classes: o.Classes = None,
    class_field: o.ClassField = None,
    class_map: o.ClassMap = None,
    hole_classes: Annotated[
        list[str] | None,
        option("--hole-class", "NAME", "A class that needs plywood, if not hole. Repeatable."),
    ] = None,
    grades: Annotated[
        list[str] | None,
        option(
            "--grade",
            "NAME",
            "The classes that grade whole buildings, from undamaged up. Repeatable.",
        ),
    ] = None,
    tables: Annotated[
        list[str] | None, option("--table", "FILE", "Also write a .csv or .xlsx file. Repeatable.")
    ] = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """List each building's damage, state, materials and priority."""
    invoke("assess", **locals())


@app.command(epilog=example("report damage.gpkg --buildings buildings.gpkg -o report/"))
def report(
    damage: o.Damage,
    output: Annotated[str, output("DIR", "The folder. Open index.html in it.")],
    images: o.ImagesOption = None,
    before: o.Before = None,
    mosaic: o.Mosaic = None,
    buildings: Annotated[str | None, option("--buildings", "GPKG", "What assess wrote.")] = None,
    reference: Annotated[str | None, o.REFERENCE] = None,
    boundary: Annotated[
        str | None, option("--boundary", "VECTOR", "The ground that the reference covers.")
    ] = None,
    review: o.Review = None,
    classes: o.Classes = None,
    class_field: o.ClassField = None,
    class_map: o.ClassMap = None,
    title: o.Title = defaults.TITLE,
    resolution: Annotated[
        float | None, option("--resolution", "M", "A coarser map, for a smaller folder.")
    ] = None,
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Write a page with totals, a map, the repair list and a review."""
    invoke("report", **locals())


@app.command(epilog=example("run flights/ -o results/"))
def run(
    images: o.Images,
    output: Annotated[str, output("DIR", "The folder for all results.")],
    models: o.Models = None,
    before: o.Before = None,
    max_shift: o.MaxShift = defaults.MAX_SHIFT,
    boundary: o.Boundary = None,
    buildings: o.Buildings = None,
    near_buildings: o.NearBuildings = None,
    review: o.Review = None,
    where: o.Where = None,
    dsm: o.Dsm = None,
    pitch: o.Pitch = None,
    zones: o.Zones = None,
    grid: o.GridSide = None,
    population: o.Population = None,
    settings: o.Settings = None,
    title: o.Title = defaults.TITLE,
    reference: Annotated[str | None, o.REFERENCE] = None,
    class_field: o.ClassField = None,
    class_map: o.ClassMap = None,
    min_f1: o.MinF1 = None,
    min_area: o.MinArea = None,
    thresholds: o.Thresholds = None,
    dst_crs: o.DstCrs = None,
    mosaic: o.Mosaic = None,
    size: o.WindowSize = None,
    padding: o.Padding = None,
    recipe: o.Recipe = defaults.RECIPE,
    adapt: o.Adapt = False,
    tta: o.Tta = False,
    device: o.Device = defaults.DEVICE,
    precision: o.Precision = defaults.PRECISION,
    block_size: o.BlockSize = defaults.BLOCK_SIZE,
    scheduler: o.Scheduler = None,
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Do it all: predict, vectorize, assess, evaluate and report."""
    invoke("run", **locals())
