"""The commands that tell which model to trust."""

from typing import Annotated

from typer import Argument

from geodamage import defaults
from geodamage.cli import options as o
from geodamage.cli.app import example, studies
from geodamage.cli.invoke import invoke
from geodamage.cli.options import option, output

Folder = Annotated[str, output("DIR", "The folder for the results, and the splits and models.")]
Training = Annotated[
    list[str] | None,
    option("--train", "NAME=VALUE", "Any other option of train, as crop=256. Repeatable."),
]
Split = Annotated[
    tuple[float, float, float],
    option("--split", "TRAIN VAL TEST", "The shares of each dataset's ground."),
]


@studies.command(
    epilog=example(
        "study compare storm/ fire/ --network light-unet --network unet:resnet34 -o ranks/"
    )
)
def compare(
    datasets: o.Datasets,
    networks: Annotated[
        list[str],
        option(
            "--network", "ARCH[:ENCODER]", "Add any options of train as ,NAME=VALUE. Repeatable."
        ),
    ],
    output: Folder,
    classes: o.Classes = None,
    preset: o.Preset = defaults.PRESET,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    max_minutes: o.MaxMinutes = None,
    training: Training = None,
    split: Split = defaults.SPLIT,
    seed: o.Seed = 0,
    device: o.Device = defaults.DEVICE,
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Rank networks by their F1 on each dataset, with their speed."""
    invoke("study_compare", **locals())


@studies.command(epilog=example("study cross storm/ fire/ flood/ -o cross/"))
def cross(
    datasets: o.Datasets,
    output: Folder,
    classes: o.Classes = None,
    preset: o.Preset = defaults.PRESET,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    max_minutes: o.MaxMinutes = None,
    training: Training = None,
    split: Split = defaults.SPLIT,
    seed: o.Seed = 0,
    device: o.Device = defaults.DEVICE,
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Train on each event, on all, and on all but one; and test on each."""
    invoke("study_cross", **locals())


@studies.command(epilog=example("study transfer fire/ --init storm.safetensors -o transfer/"))
def transfer(
    dataset: Annotated[str, Argument(metavar="DATASET", help="The new event.")],
    init: Annotated[str, option("--init", "MODEL", "The starting model, of other events.")],
    output: Folder,
    shares: Annotated[
        list[float] | None,
        option(
            "--share",
            "PERCENT",
            "Of the training ground. Repeatable. By default: "
            + ", ".join(f"{share:g}" for share in defaults.SHARES),
        ),
    ] = None,
    classes: o.Classes = None,
    preset: o.Preset = defaults.PRESET,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    max_minutes: o.MaxMinutes = None,
    training: Training = None,
    split: Split = defaults.SPLIT,
    seed: o.Seed = 0,
    device: o.Device = defaults.DEVICE,
    threads: o.Threads = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Train on growing shares of a new event, with and without a starting model."""
    invoke("study_transfer", **locals())
