"""The commands that show what a file holds."""

from typing import Annotated

from typer import Argument

from geodamage.cli import options as o
from geodamage.cli.app import app, example
from geodamage.cli.invoke import invoke
from geodamage.cli.options import output


@app.command(epilog=example("preview damage.gpkg -o damage.png"))
def preview(
    damage: o.Damage,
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
