"""The commands that convert other programs' files."""

from typing import Annotated

from typer import Argument

from geodamage import defaults
from geodamage.cli import options as o
from geodamage.cli.app import example, exporters, importers
from geodamage.cli.invoke import invoke
from geodamage.cli.options import option, output, switch

Source = Annotated[
    str, Argument(metavar="SOURCE", help="The dataset's folder, or one split of it.")
]
Imported = Annotated[str, output("DIR", "The folder for images/ and labels/.")]
Merge = Annotated[bool, switch("--merge", "Merge the four grades into standing and destroyed.")]


@importers.command(
    "arcgis-model", epilog=example("import arcgis-model RoofHole.zip -o hole.safetensors")
)
def import_arcgis_model(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A .dlpk, an .emd with its .pth, or a zip of either.")
    ],
    output: Annotated[str, output("MODEL", "The .safetensors file.")],
    resolution: Annotated[
        float | None,
        option("--resolution", "M", "The pixel size that it was trained at, if it does not say."),
    ] = None,
    images: Annotated[
        list[str] | None,
        option(
            "--image",
            "IMAGE",
            "Damaged ground on which to check 16 and 8-bit arithmetic. Repeatable.",
        ),
    ] = None,
    device: o.Device = defaults.DEVICE,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Convert a Mask2Former that was trained in ArcGIS. No code in it is run."""
    invoke("import_arcgis_model", **locals())


@importers.command("classified-tiles", epilog=example("import classified-tiles chips/ -o dataset/"))
def import_classified_tiles(
    source: Annotated[str, Argument(metavar="SOURCE", help="A Classified_Tiles folder.")],
    output: Annotated[str, output("DATASET", "The dataset's folder.")],
    recipe: o.Recipe = defaults.RECIPE,
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Make a dataset from ArcGIS's training chips."""
    invoke("import_classified_tiles", **locals())


@importers.command("xbd", epilog=example("import xbd xbd/train -o xbd_train/ --merge"))
def import_xbd(
    source: Source,
    output: Imported,
    merge: Merge = False,
    class_map: o.ClassMap = None,
    creation_options: o.CreationOptions = None,
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Georeference xBD's images, and make its labels into layers."""
    invoke("import_xbd", **locals())


@importers.command(
    "rescuenet", epilog=example("import rescuenet RescueNet/ --release 2023 -o rescuenet/ --merge")
)
def import_rescuenet(
    source: Source,
    output: Imported,
    release: Annotated[
        int | None, option("--release", "2021|2023", "The two number their classes differently.")
    ] = None,
    merge: Merge = False,
    class_map: o.ClassMap = None,
    creation_options: o.CreationOptions = None,
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Make RescueNet's building masks into layers, in pixel units."""
    invoke("import_rescuenet", **locals())


@importers.command(
    "masks", epilog=example("import masks roofs/ --class-map 1=decking --class-map 2=hole -o out/")
)
def import_masks(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A folder with images/ and masks/, or of images.")
    ],
    output: Imported,
    class_map: Annotated[
        list[str],
        option(
            "--class-map",
            "VALUE=NAME",
            "The class of a value, or of a colour such as #ff0000. Repeatable.",
        ),
    ],
    masks: Annotated[
        str | None, option("--masks", "DIR", "The masks, if SOURCE holds the images.")
    ] = None,
    creation_options: o.CreationOptions = None,
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Make any images' label masks into layers."""
    invoke("import_masks", **locals())


@exporters.command("classified-tiles", epilog=example("export classified-tiles dataset/ -o chips/"))
def export_classified_tiles(
    dataset: Annotated[str, Argument(metavar="DATASET", help="A folder made by tile.")],
    output: Annotated[str, output("DIR", "The Classified_Tiles folder.")],
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Write a dataset as training chips for ArcGIS."""
    invoke("export_classified_tiles", **locals())


@exporters.command("onnx", epilog=example("export onnx roofs.safetensors -o roofs.onnx"))
def export_onnx(
    model: Annotated[str, Argument(metavar="MODEL", help="A geodamage model.")],
    output: Annotated[str, output("FILE", "The .onnx file.")],
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Write a model as ONNX, and check it against the original."""
    invoke("export_onnx", **locals())
