"""Map damage in drone and aerial orthomosaics. Each command is a function of the same name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from geodamage.errors import GeodamageError, IncompleteError, InputError
from geodamage.version import __version__

if TYPE_CHECKING:
    from geodamage.pipeline.assess import assess
    from geodamage.pipeline.converting.export_classified_tiles import export_classified_tiles
    from geodamage.pipeline.converting.export_onnx import export_onnx
    from geodamage.pipeline.converting.import_arcgis_model import import_arcgis_model
    from geodamage.pipeline.converting.import_classified_tiles import import_classified_tiles
    from geodamage.pipeline.converting.import_masks import import_masks
    from geodamage.pipeline.converting.import_rescuenet import import_rescuenet
    from geodamage.pipeline.converting.import_xbd import import_xbd
    from geodamage.pipeline.evaluate import evaluate
    from geodamage.pipeline.info import info
    from geodamage.pipeline.predict import predict
    from geodamage.pipeline.prepare import prepare
    from geodamage.pipeline.preview import preview
    from geodamage.pipeline.report import report
    from geodamage.pipeline.run import run
    from geodamage.pipeline.tile import tile
    from geodamage.pipeline.train import train
    from geodamage.pipeline.vectorize import vectorize
    from geodamage.studies.compare import study_compare
    from geodamage.studies.cross import study_cross
    from geodamage.studies.transfer import study_transfer

__all__ = [
    "GeodamageError",
    "IncompleteError",
    "InputError",
    "__version__",
    "assess",
    "evaluate",
    "export_classified_tiles",
    "export_onnx",
    "import_arcgis_model",
    "import_classified_tiles",
    "import_masks",
    "import_rescuenet",
    "import_xbd",
    "info",
    "predict",
    "prepare",
    "preview",
    "report",
    "run",
    "study_compare",
    "study_cross",
    "study_transfer",
    "tile",
    "train",
    "vectorize",
]


def __getattr__(name: str) -> Any:
    """Commands load on first use, so that importing the package is instant."""
    if name not in __all__:
        raise AttributeError(f"module 'geodamage' has no attribute '{name}'")
    kind, _, which = name.partition("_")
    package = "pipeline.converting" if which else "pipeline"
    module = f"studies.{which}" if kind == "study" else f"{package}.{name}"
    return getattr(import_module(f"geodamage.{module}"), name)


def __dir__() -> list[str]:
    return __all__
