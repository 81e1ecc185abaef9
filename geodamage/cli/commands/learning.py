"""The commands that make a model."""

from typing import Annotated

from geodamage import defaults
from geodamage.cli import options as o
from geodamage.cli.app import app, example
from geodamage.cli.invoke import invoke
from geodamage.cli.options import choice, option, output, switch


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
    output: Annotated[str, output("DATASET", "The dataset's folder.")],
    labels: Annotated[str | None, option("--labels", "VECTOR", "The outlined damage.")] = None,
    absent: Annotated[
        list[str] | None,
        option("--absent", "CLASS", "The images show none of this class. Repeatable."),
    ] = None,
    teacher: Annotated[
        list[str] | None,
        option("--teacher", "PREDICTIONS", "Learn the other classes from these. Repeatable."),
    ] = None,
    before: o.Before = None,
    max_shift: o.MaxShift = defaults.MAX_SHIFT,
    boundary: Annotated[
        str | None, option("--boundary", "VECTOR", "The ground that was fully labelled.")
    ] = None,
    review: Annotated[
        str | None, option("--review", "FILE", "Learn only from these decisions on a damage file.")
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
        option(
            "--background",
            "X",
            "The share of tiles with no object: 0.2, 0 by the paper, or 1 for all with --absent.",
        ),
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


@app.command(epilog=example("train dataset/ --init roofs -o local.safetensors"))
def train(
    datasets: o.Datasets,
    output: Annotated[str, output("MODEL", "The .safetensors file.")],
    val: Annotated[
        list[str] | None,
        option("--val", "DATASET", "Validate on this, and not on held-out ground. Repeatable."),
    ] = None,
    classes: o.Classes = None,
    exclusive: Annotated[
        bool | None, switch("--exclusive/--independent", "Whether a pixel has one class at most.")
    ] = None,
    recipe: o.Recipe = defaults.RECIPE,
    preset: o.Preset = defaults.PRESET,
    arch: Annotated[
        str | None,
        option(
            "--arch",
            "A",
            "light-unet, siamese-unet (for pairs), unet, attention-unet, unet3plus, "
            "mask2former, and more.",
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        option(
            "--encoder",
            "E",
            "A timm encoder. For mask2former: swin-tiny to swin-large, a hub name or a folder.",
        ),
    ] = None,
    pretrained: Annotated[
        bool, switch("--pretrained/--no-pretrained", "Start from the encoder's published weights.")
    ] = True,
    encoder_weights: Annotated[
        str | None,
        option("--encoder-weights", "PATH", "Those weights, for a machine that is offline."),
    ] = None,
    init: Annotated[
        str | None,
        option("--init", "MODEL", "Fine-tune this model, such as roofs. The classes may differ."),
    ] = None,
    freeze_encoder: Annotated[bool, switch("--freeze-encoder", "Train only the decoder.")] = False,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    max_minutes: o.MaxMinutes = None,
    patience: Annotated[
        int | None, option("--patience", "N", "Stop after this many epochs with no gain.")
    ] = None,
    downsample: Annotated[
        int | None,
        option(
            "--downsample", "1|2|4", "Let the network see coarser pixels; by the objects' size."
        ),
    ] = None,
    crop: Annotated[
        int | None,
        option(
            "--crop", "N", "Side of a training crop: 256 on a CPU, 512 on a GPU; half for grades."
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        option(
            "--batch-size",
            "N",
            "Crops in a step: 4 on a CPU, 16 on a GPU; 4 times that for grades.",
        ),
    ] = None,
    sampling: Annotated[
        str | None, choice("sampling", "Crops near objects, or each tile once an epoch.")
    ] = None,
    augment: Annotated[str | None, choice("augment", "The random changes to a crop.")] = None,
    cutmix: Annotated[
        float | None, option("--cutmix", "X", "The share of crops to paste a hard class into.")
    ] = None,
    paste: Annotated[
        float | None,
        option("--paste", "X", "The share of intact roofs' crops to blend real damage onto."),
    ] = None,
    hard_classes: Annotated[
        list[str] | None,
        option("--hard-class", "NAME", "A class to paste, if not the rarer half. Repeatable."),
    ] = None,
    loss: Annotated[str | None, choice("loss", "dice is cross-entropy plus Dice.")] = None,
    class_weights: Annotated[
        bool | None,
        switch("--class-weights/--no-class-weights", "Weight classes by their inverse share."),
    ] = None,
    optimizer: Annotated[str | None, choice("optimizer", "With or without weight decay.")] = None,
    lr: Annotated[float | None, option("--lr", "X", "The peak learning rate.")] = None,
    encoder_lr: Annotated[
        float | None, option("--encoder-lr", "X", "That of a pretrained encoder.")
    ] = None,
    schedule: Annotated[str | None, choice("schedule", "How the rate changes.")] = None,
    average: Annotated[
        bool | None, switch("--average/--no-average", "Keep a running average of the weights.")
    ] = None,
    monitor: Annotated[
        str | None, choice("monitor", "What picks the best epoch, on validation.")
    ] = None,
    val_share: Annotated[
        float | None, option("--val-share", "X", "The share of the ground held out: 0.15.")
    ] = None,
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
