"""A model's card: all that its file says besides the weights."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from geodamage import defaults
from geodamage.errors import InputError, require, require_within
from geodamage.geo.files import PathLike
from geodamage.geo.polygons import OUTLINES
from geodamage.limits import MAX_CLASSES
from geodamage.store.provenance import Provenance, require_format

FORMAT_VERSION = 2
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
HEADER_KEY = "geodamage"
SIAMESE = "siamese-unet"
EDGE = "edge: "  # before a class, it names the rims of its objects
BUILT_IN = Path(__file__).parent.parent / "learn" / f"{defaults.MODEL}.safetensors"


@dataclass(frozen=True)
class Card:
    arch: str
    encoder: str
    classes: list[str]
    exclusive: bool
    resolution: float
    mean: list[float]  # of RGB scaled to 0-1
    std: list[float]
    window: int
    padding: int
    units: str = "m"  # of the resolution; "px" if its imagery had no georeference
    graded: bool = False  # the classes are grades, and a building has one
    downsample: int = 1  # the network sees the mean of so many pixels a side
    layout: dict[str, Any] = field(default_factory=dict)  # sizes that the names leave open
    any_size: bool = False  # accuracy holds at other window sizes, so windows may be cut down
    input_size: int | None = None  # the only size that the network takes, if it has one
    thresholds: dict[str, int] = field(default_factory=dict)
    min_areas: dict[str, float] = field(default_factory=dict)  # smaller regions are specks
    min_confidences: dict[str, int] = field(default_factory=dict)  # of a region's mean score
    edges: bool = False  # a last output marks the edges of buildings
    measured_range: list[float] = field(default_factory=list)  # the pixel sizes it was scored at
    half: bool = True  # False if 16 bits were found to change its map
    int8_weight_bits: int | None = None  # the fewest with which accuracy holds in int8
    input_ranges: dict[str, list[float]] = field(default_factory=dict)  # per layer
    training: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    probe: list[float] = field(default_factory=list)
    libraries: dict[str, str] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    @property
    def blank_colour(self) -> tuple[int, ...]:
        """What the network sees where there is no imagery. Black would look like a hole."""
        return tuple(round(255 * value) for value in self.mean)

    @property
    def outline(self) -> int | None:
        """The place of the class that outlines buildings."""
        return next((i for i, name in enumerate(self.classes) if name in OUTLINES), None)

    @property
    def outputs(self) -> list[str]:
        return [*self.classes, *[EDGE + self.classes[self.outline or 0]] * self.edges]

    @property
    def paired(self) -> bool:
        return self.arch == SIAMESE

    @property
    def channels(self) -> int:
        """RGB, which for a pair is followed by the RGB from before."""
        return 6 if self.paired else 3

    @property
    def only_window(self) -> int | None:
        return self.input_size and self.input_size * self.downsample

    @property
    def header(self) -> dict[str, str]:
        return {HEADER_KEY: json.dumps(asdict(self))}


def is_built_in(model: PathLike) -> bool:
    """A file of the user's own with that name comes first."""
    return str(model) == defaults.MODEL and not Path(model).is_file()


def model_path(model: PathLike) -> Path:
    return BUILT_IN if is_built_in(model) else Path(model)


def read_card(path: PathLike) -> Card:
    require(
        model_path(path).is_file(),
        f"{path} does not exist, or is not a file. The built-in model is named {defaults.MODEL}.",
    )
    try:
        with safe_open(model_path(path), "numpy") as file:
            fields = json.loads((file.metadata() or {})[HEADER_KEY])
        require_format(path, fields["format_version"], FORMAT_VERSION)
        require_within(MAX_CLASSES, len(fields["classes"]), "classes", path, "Train on fewer.")
        return Card(**fields)
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} is not a geodamage model, or is truncated. Make one with geodamage train."
        ) from error


def stored_provenance(path: Path) -> Provenance | None:
    try:
        return Provenance.parse(read_card(path).provenance)
    except InputError:
        return None


@dataclass(frozen=True)
class ModelFile:
    path: str = field(compare=False)  # the built-in model goes by its name, on any machine
    card: Card = field(compare=False)
    sha256: str

    @classmethod
    def open(cls, path: PathLike) -> "ModelFile":
        card = read_card(path)
        place = path if is_built_in(path) else Path(path).absolute()
        with model_path(path).open("rb") as file:
            return cls(str(place), card, hashlib.file_digest(file, "sha256").hexdigest())

    @property
    def origin(self) -> str:
        """What an output records of it, which must not depend on where geodamage is installed."""
        return f"geodamage://{self.path}" if self.path == defaults.MODEL else self.path
