"""Each command declares its options, and hands them to the function of the same name."""

from typing import Annotated

import typer
from typer import Argument

from geodamage import defaults
from geodamage.cli import options as o
from geodamage.cli.invoke import invoke
from geodamage.cli.options import option, output, switch
from geodamage.version import __version__

app = typer.Typer(
    help="Map damage in drone and aerial orthomosaics.",
    epilog="Example: geodamage run flights/ --model roofs.safetensors -o results/",
    no_args_is_help=True,
    rich_markup_mode=None,  # importing rich would double the time that --help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def example(text: str) -> str:
    return f"\b\nExample:\n  geodamage {text}"


def show_version(asked: bool) -> None:
    if asked:
        print(f"geodamage {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass


@app.command(epilog=example("prepare flights/ -o prepared/ --boundary town.gpkg"))
def prepare(
    images: o.Images,
    output: o.RasterOutput,
    boundary: o.Boundary = None,
    resolution: Annotated[
        float, option("--resolution", "M", "Pixel size in ground metres.")
    ] = defaults.RESOLUTION,
    dst_crs: o.DstCrs = None,
    mosaic: o.Mosaic = None,
    bands: Annotated[
        tuple[int, int, int] | None,
        option("--bands", "R G B", "Band numbers, if the file's tags are wrong."),
    ] = None,
    resampling: Annotated[
        str, option("--resampling", "|".join(defaults.RESAMPLINGS), "The kernel.")
    ] = defaults.RESAMPLING,
    creation_options: o.CreationOptions = None,
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Write imagery as projected 8-bit RGB with a mask."""
    invoke("prepare", **locals())


@app.command(
    epilog=example("tile flights/ --labels labels.gpkg --boundary labelled.gpkg -o dataset/")
)
def tile(
    images: o.Images,
    labels: Annotated[str, option("--labels", "VECTOR", "The outlined damage.")],
    output: Annotated[str, output("DATASET", "The dataset's folder.")],
    boundary: Annotated[
        str | None, option("--boundary", "VECTOR", "The ground that was fully labelled.")
    ] = None,
    classes: o.Classes = None,
    class_field: o.ClassField = None,
    class_map: o.ClassMap = None,
    resolution: Annotated[
        float | None,
        option("--resolution", "M", "Pixel size in metres, if not 0.05 or as prepared."),
    ] = None,
    size: Annotated[int, option("--size", "N", "Tile side in pixels.")] = defaults.TILE_SIZE,
    stride: Annotated[int, option("--stride", "N", "Pixels between tiles.")] = defaults.TILE_STRIDE,
    min_overlap: Annotated[
        float | None,
        option(
            "--min-overlap",
            "X",
            "The share of an object that a tile must hold to teach it: 0, or 0.5 by the paper.",
        ),
    ] = None,
    background: Annotated[
        float | None,
        option("--background", "X", "The share of tiles with no object: 0.2, or 0 by the paper."),
    ] = None,
    recipe: o.Recipe = defaults.RECIPE,
    mosaic: o.Mosaic = None,
    append: Annotated[bool, switch("--append", "Add to an existing dataset.")] = False,
    seed: o.Seed = 0,
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Make a training dataset from imagery and labels."""
    invoke("tile", **locals())


@app.command(epilog=example("train dataset/ -o roofs.safetensors --max-minutes 20"))
def train(
    datasets: Annotated[list[str], Argument(metavar="DATASET...", help="Folders made by tile.")],
    output: Annotated[str, output("MODEL", "The .safetensors file.")],
    val: Annotated[
        str | None, option("--val", "DATASET", "Validate on this, and not on held-out ground.")
    ] = None,
    classes: o.Classes = None,
    exclusive: Annotated[
        bool, switch("--exclusive/--independent", "Whether a pixel has one class at most.")
    ] = False,
    arch: Annotated[
        str, option("--arch", "A", "A segmentation-models-pytorch architecture.")
    ] = defaults.ARCH,
    encoder: Annotated[str, option("--encoder", "E", "A timm encoder.")] = defaults.ENCODER,
    pretrained: Annotated[
        bool, switch("--pretrained/--no-pretrained", "Start from the encoder's published weights.")
    ] = True,
    encoder_weights: Annotated[
        str | None,
        option("--encoder-weights", "FILE", "Those weights, for a machine that is offline."),
    ] = None,
    epochs: Annotated[
        int | None,
        option(
            "--epochs", "N", "Passes over the tiles: 30 or more, or all that fit --max-minutes."
        ),
    ] = None,
    max_minutes: Annotated[
        float | None, option("--max-minutes", "N", "Fit the whole training into this time.")
    ] = None,
    patience: Annotated[
        int | None, option("--patience", "N", "Stop after this many epochs with no gain.")
    ] = None,
    crop: Annotated[
        int | None, option("--crop", "N", "Side of a training crop: 256 on a CPU, 512 on a GPU.")
    ] = None,
    batch_size: Annotated[
        int | None, option("--batch-size", "N", "Crops in a step: 4 on a CPU, 16 on a GPU.")
    ] = None,
    lr: Annotated[float, option("--lr", "X", "The peak learning rate.")] = defaults.LEARNING_RATE,
    val_share: Annotated[
        float, option("--val-share", "X", "The share of the ground held out.")
    ] = defaults.VAL_SHARE,
    seed: o.Seed = 0,
    device: o.Device = defaults.DEVICE,
    workers: Annotated[
        int | None, option("--workers", "N", "Processes that prepare crops.")
    ] = None,
    threads: o.Threads = None,
    resume: Annotated[
        bool, switch("--resume", "Carry on a stopped training, or lengthen a finished one.")
    ] = False,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Train a model on datasets."""
    invoke("train", **locals())


@app.command(epilog=example("predict flights/ --model roofs.safetensors -o predictions/"))
def predict(
    images: o.Images,
    models: o.Models,
    output: o.RasterOutput,
    boundary: o.Boundary = None,
    buildings: o.Buildings = None,
    near_buildings: o.NearBuildings = None,
    mosaic: o.Mosaic = None,
    size: o.WindowSize = None,
    padding: o.Padding = None,
    recipe: o.Recipe = defaults.RECIPE,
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
        list[str], Argument(metavar="PREDICTION...", help="Files or folders made by predict.")
    ],
    output: Annotated[str, output("GPKG", "The GeoPackage. Other layers in it are kept.")],
    min_area: o.MinArea = 0,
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
        str | None, option("--errors", "GPKG", "Write the TP, FP and FN polygons here.")
    ] = None,
    min_f1: o.MinF1 = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Score polygons against a reference."""
    invoke("evaluate", **locals())


@app.command(epilog=example("run flights/ --model roofs.safetensors -o results/"))
def run(
    images: o.Images,
    models: o.Models,
    output: Annotated[str, output("DIR", "The folder for all results.")],
    boundary: o.Boundary = None,
    buildings: o.Buildings = None,
    near_buildings: o.NearBuildings = None,
    reference: Annotated[str | None, o.REFERENCE] = None,
    class_field: o.ClassField = None,
    class_map: o.ClassMap = None,
    min_f1: o.MinF1 = None,
    min_area: o.MinArea = 0,
    thresholds: o.Thresholds = None,
    dst_crs: o.DstCrs = None,
    mosaic: o.Mosaic = None,
    size: o.WindowSize = None,
    padding: o.Padding = None,
    recipe: o.Recipe = defaults.RECIPE,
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
    """Predict, vectorize and optionally evaluate, in one go."""
    invoke("run", **locals())


@app.command(epilog=example("preview damage.gpkg -o damage.png"))
def preview(
    damage: Annotated[
        str, Argument(metavar="DAMAGE", help="A damage file, or any polygons with --image.")
    ],
    output: Annotated[str, output("PICTURE", "A .png or .jpg file.")],
    images: o.ImagesOption = None,
    mosaic: o.Mosaic = None,
    reference: Annotated[str | None, o.REFERENCE] = None,
    class_field: o.ClassField = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Draw damage over its imagery."""
    invoke("preview", **locals())


@app.command(epilog=example("info flights/north.tif"))
def info(
    path: Annotated[
        str,
        Argument(
            metavar="PATH", help="An image, polygons, a dataset, a model, a result or a folder."
        ),
    ],
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Say what a file holds, and what would go wrong with it."""
    invoke("info", **locals())
