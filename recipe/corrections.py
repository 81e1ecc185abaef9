"""Corrections to the trial's buildings in the towns that have no outlines.

They are model-labelled: a language model drew them on pictures of the trial's maps.
"""

import shutil
import tomllib
from pathlib import Path

import cv2
import numpy as np
import rasterio

from geodamage.store.prediction import NODATA

DRAWN = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
WIDTH = 1200  # of the pictures
SCORES = {"ground": 0, "unsure": 40, "roof": 100}  # a later one is drawn over an earlier


def correct(prediction: Path, folder: Path) -> None:
    """Write a copy of a prediction, with the corrections drawn into its buildings."""
    if (path := folder / prediction.name).exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    drawn = DRAWN.get(prediction.stem, {})
    with rasterio.open(draft := shutil.copy(prediction, path.with_suffix(".draft")), "r+") as file:
        scores = file.read(band := file.descriptions.index("building") + 1)
        unseen = scores == NODATA
        if drawn.get("doubt_all"):
            scores = np.minimum(scores, SCORES["unsure"])
        for kind, score in SCORES.items():
            for ring in drawn.get(kind, []):
                points = np.reshape(ring, (-1, 2)) * file.width / WIDTH
                cv2.fillPoly(scores, [points.round().astype(np.int32)], score)
        scores[unseen] = NODATA
        file.write(scores, band)
    Path(draft).replace(path)
