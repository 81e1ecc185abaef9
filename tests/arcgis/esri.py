"""Files as ArcGIS writes them."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import torch

from tests.arcgis.weights import CASES, random_weights

ORACLE = Path(__file__).parent / "oracle"
CELL = {
    "x": 0.05000000000001,
    "y": 0.04999999999999,
    "spatialReference": {"wkid": 32620, "latestWkid": 32620},
}
NEVER_RUN = "from pathlib import Path\nPath('was_run').touch()\n"


def oracle(case, folder=ORACLE):
    stored = np.load(Path(folder, f"{case}.npz"))
    return stored["scores"], json.loads(str(stored["shapes"])), int(stored["side"])


def model_files(name, case="dual", change=None, folder=ORACLE, **fields):
    """The contents of a .dlpk. `change` alters the weights, or returns what to save instead."""
    _, shapes, side = oracle(case, folder)
    weights, saved = random_weights(shapes), io.BytesIO()
    torch.save((change and change(weights)) or {"model": weights}, saved)
    definition = {
        "ModelName": "MMSegmentation",
        "Kwargs": {"model": "mask2former"},
        "ModelFile": f"{name}.pth",
        "ImageHeight": side,
        "ImageWidth": side,
        "ExtractBands": [0, 1, 2],
        "MinCellSize": CELL,
        "MaxCellSize": CELL,
        "InferenceFunction": "ArcGISImageClassifier.py",
    }
    return {
        f"{name}.emd": json.dumps(definition | CASES[case] | fields),
        f"{name}.pth": saved.getvalue(),
        "ArcGISImageClassifier.py": NEVER_RUN,
    }


def zipped(files, path=None, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    if path:
        Path(path).write_bytes(stream.getvalue())
    return stream.getvalue()


def published_zip(path, case="dual", **fields):
    name = Path(path).stem
    files = model_files(name, case, **fields)
    zipped({f"{name}/{name}.emd": files[f"{name}.emd"], f"{name}/{name}.dlpk": zipped(files)}, path)
