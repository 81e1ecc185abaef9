"""Options that several commands take, each declared once."""

from typing import Annotated, Any

from typer import Argument, Option

from geodamage import defaults


def option(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=text)


def switch(flag: str, text: str) -> Any:
    return Option(flag, help=text)


def output(metavar: str, text: str) -> Any:
    return Option("--output", "-o", metavar=metavar, help=text)


def choice(name: str, text: str) -> Any:
    return option(f"--{name}", "|".join(defaults.TRAINING[name]), text)


Images = Annotated[
    list[str], Argument(metavar="IMAGE", help="Files, folders of images, VRTs or GDAL paths.")
]
RasterOutput = Annotated[str, output("OUT", "A .tif file, or a folder for one file per image.")]
ImagesOption = Annotated[
    list[str] | None,
    option("--image", "IMAGE", "The imagery, for polygons made elsewhere. Repeatable."),
]
Before = Annotated[
    list[str] | None,
    option("--before", "IMAGE", "Imagery from before the disaster: a file or folder. Repeatable."),
]
MaxShift = Annotated[
    float, option("--max-shift", "METRES", "Move an image at most this far to fit the earlier one.")
]
Mosaic = Annotated[
    str | None, option("--mosaic", "NAME", "Read the images as tiles of one image with this name.")
]
Boundary = Annotated[
    str | None, option("--boundary", "VECTOR", "Use only the ground inside these polygons.")
]
DstCrs = Annotated[str | None, option("--dst-crs", "CRS", "The output's CRS, such as EPSG:32620.")]
CreationOptions = Annotated[
    list[str] | None, option("--co", "NAME=VALUE", "A GeoTIFF creation option. Repeatable.")
]
Recipe = Annotated[
    str, option("--recipe", "default|paper", "'paper' follows the roof paper's rules.")
]
Seed = Annotated[int, option("--seed", "N", "Seed for every random choice.")]

Classes = Annotated[list[str] | None, option("--class", "NAME", "Use only this class. Repeatable.")]
ClassField = Annotated[
    str | None,
    option("--class-field", "FIELD", "The field with the class, if not class or ClassName."),
]
ClassMap = Annotated[
    list[str] | None, option("--class-map", "OLD=NEW", "Rename or merge classes. Repeatable.")
]

Datasets = Annotated[list[str], Argument(metavar="DATASET", help="Folders made by tile.")]
Preset = Annotated[str, choice("preset", "From quickest to most accurate.")]
Epochs = Annotated[
    int | None,
    option("--epochs", "N", "Passes over the tiles: 7 or more, or all that fit --max-minutes."),
]
Steps = Annotated[int | None, option("--steps", "N", "Or so many batches.")]
MaxMinutes = Annotated[
    float | None, option("--max-minutes", "N", "Fit a whole training into this time.")
]

Models = Annotated[
    list[str] | None,
    option(
        "--model",
        "MODEL",
        f"A model file, if not the built-in {defaults.MODEL}. "
        "Repeatable; models of one class are averaged.",
    ),
]
Buildings = Annotated[str | None, option("--buildings", "VECTOR", "Building footprints.")]
NearBuildings = Annotated[
    float | None, option("--near-buildings", "METRES", "Predict only this close to a footprint.")
]
WindowSize = Annotated[
    int | None, option("--size", "N", "Window side in pixels, if not the model's own.")
]
Padding = Annotated[
    int | None, option("--padding", "N", "Windows overlap by twice this many pixels.")
]
Adapt = Annotated[
    bool, switch("--adapt", "First fit the model's BatchNorm statistics to these images.")
]
Tta = Annotated[bool, switch("--tta", "Average over the 8 flips and turns, at 8 times the cost.")]
Device = Annotated[
    str, option("--device", "DEVICE", "auto, cpu, mps, cuda, or a list such as cuda:0,cuda:1.")
]
Precision = Annotated[
    str,
    option("--precision", "auto|fp32|half|int8", "auto is the fastest that the model tolerates."),
]
BlockSize = Annotated[
    int,
    option("--block-size", "N", "Pixels a side in a unit of work. It does not change the result."),
]
Scheduler = Annotated[
    str | None, option("--scheduler", "ADDRESS", "Spread the blocks over this Dask cluster.")
]

MinArea = Annotated[
    float | None,
    option("--min-area", "M2", "Drop damage under this area, and not under the model's own."),
]
Thresholds = Annotated[
    list[str] | None,
    option("--threshold", "CLASS=X", "The lowest score that counts, as 60 or 0.6. Repeatable."),
]
REFERENCE = option("--reference", "VECTOR", "The true polygons.")
MinF1 = Annotated[
    float | None, option("--min-f1", "X", "Exit with 1 if any class's total F1 is lower, or null.")
]

Damage = Annotated[
    str, Argument(metavar="DAMAGE", help="A damage file, or any polygons with --image.")
]
Review = Annotated[str | None, option("--review", "FILE", "Decisions saved from the report.")]
Where = Annotated[
    str | None, option("--where", "SQL", "List only these buildings, as in \"use = 'home'\".")
]
Dsm = Annotated[str | None, option("--dsm", "RASTER", "Surface heights, for each roof's slope.")]
Pitch = Annotated[float | None, option("--pitch", "DEGREES", "One slope for all roofs.")]
Zones = Annotated[str | None, option("--zones", "VECTOR", "Add up the buildings in each of these.")]
GridSide = Annotated[float | None, option("--grid", "METRES", "Or in squares of this side.")]
Population = Annotated[
    str | None,
    option(
        "--population",
        "FIELD",
        "The people in a footprint or zone, if not population or residents.",
    ),
]
Settings = Annotated[
    list[str] | None,
    option(
        "--set",
        "NAME=X",
        "Change a rule. Repeatable. The defaults: "
        + ", ".join(f"{name}={value}" for name, value in defaults.ASSESSMENT.items()),
    ),
]
Title = Annotated[str, option("--title", "TEXT", "The report's heading.")]

Threads = Annotated[int | None, option("--threads", "N", "Cores to use, if not all.")]
Overwrite = Annotated[bool, switch("--overwrite", "Redo and replace existing outputs.")]
Json = Annotated[bool, switch("--json", "Print the result as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only results and errors.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Print details and tracebacks.")]
