"""The commands that make a map, and that score it."""

from typing import Annotated

from typer import Argument

from geodamage import defaults
from geodamage.cli import options as o
from geodamage.cli.app import app, example
from geodamage.cli.invoke import invoke
from geodamage.cli.options import option, output, switch


@app.command(epilog=example("predict flights/ -o predictions/"))
def predict(
    images: o.Images,
    output: o.RasterOutput,
    models: o.Models = None,
    before: o.Before = None,
    max_shift: o.MaxShift = defaults.MAX_SHIFT,
    boundary: o.Boundary = None,
    buildings: o.Buildings = None,
    near_buildings: o.NearBuildings = None,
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
    creation_options: o.CreationOptions = None,
    threads: o.Threads = None,
    dry_run: Annotated[
        bool, switch("--dry-run", "Only estimate the area, disk space and time.")
    ] = False,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Score every pixel of the imagery for each class."""
    invoke("predict", **locals())


@app.command(epilog=example("vectorize predictions/ -o damage.gpkg --min-area 0.1"))
def vectorize(
    predictions: Annotated[
        list[str], Argument(metavar="PREDICTION", help="Files or folders made by predict.")
    ],
    output: Annotated[
        str,
        output("FILE", "A .gpkg, or a .gdb with a layer per image. Other layers in it are kept."),
    ],
    buildings: Annotated[
        str | None,
        option(
            "--buildings", "VECTOR", "Footprints to grade, or on which to keep all roof damage."
        ),
    ] = None,
    min_area: o.MinArea = None,
    thresholds: o.Thresholds = None,
    dst_crs: o.DstCrs = None,
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Turn predictions into damage polygons."""
    invoke("vectorize", **locals())


@app.command(
    epilog=example("evaluate damage.gpkg --reference truth.gpkg -o accuracy.csv --min-f1 0.8")
)
def evaluate(
    predicted: Annotated[
        str, Argument(metavar="PREDICTED", help="A damage file, or any polygons with --image.")
    ],
    reference: Annotated[str, o.REFERENCE],
    output: Annotated[str | None, output("TABLE", "A .csv, .gpkg or .gdb for the table.")] = None,
    images: o.ImagesOption = None,
    mosaic: o.Mosaic = None,
    boundary: o.Boundary = None,
    classes: o.Classes = None,
    class_field: o.ClassField = None,
    class_map: o.ClassMap = None,
    groups: Annotated[
        list[str] | None,
        option("--group", "NAME=PATTERN", "Add a row for the images named like this. Repeatable."),
    ] = None,
    errors: Annotated[
        str | None, option("--errors", "FILE", "A .gpkg or .gdb for the TP, FP and FN polygons.")
    ] = None,
    min_f1: o.MinF1 = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Score polygons against a reference."""
    invoke("evaluate", **locals())
