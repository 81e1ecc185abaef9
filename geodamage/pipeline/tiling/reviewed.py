"""`tile --review`: decisions on a damage file as labels."""

from dataclasses import dataclass, replace

import numpy as np

from geodamage.errors import require
from geodamage.geo.files import digest
from geodamage.geo.grid import Grid
from geodamage.geo.layer import valid_parts
from geodamage.geo.polygons import IGNORE, Polygons
from geodamage.pipeline.inputs.survey import SurveyFiles
from geodamage.store.dataset import NOT
from geodamage.store.detections import Detections
from geodamage.store.review import REJECTED


@dataclass(frozen=True)
class ReviewedLabels:
    origin: str
    crs: str
    decided: Detections

    @classmethod
    def of(cls, files: SurveyFiles, paired: bool) -> "ReviewedLabels":
        survey, damage = files.read(), files.source.path
        require(
            paired or not any(any(each.shift) for each in survey.coverages),
            f"The polygons of {damage} lie on the earlier imagery. Pass it with --before.",
        )
        found = survey.detections
        # In a damage file, a polygon with no confidence was drawn by a person.
        drawn = np.isnan(found.confidence) & files.own
        decided = found[(found.decisions != "") | drawn | (found.classes == IGNORE)]
        require(len(decided), f"{files.review and files.review.path} holds no decision.")
        names, mapped = {scene.name for scene in files.scenes}, {c.image for c in survey.coverages}
        require(
            names & mapped,
            f"{damage} was made from {', '.join(sorted(mapped)[:20])}, and a decision holds only "
            "for the image that it was made on. Give those images.",
        )
        return cls(str(damage), survey.crs, decided)

    def for_image(self, image: str, _: Grid) -> Polygons:
        own = self._on(image)
        names = np.where(own.decisions == REJECTED, NOT + own.classes, own.classes)
        parts, which = valid_parts(own.geometries)
        return replace(Polygons.plain(parts, self.crs), origin=self.origin, classes=names[which])

    def stamp_for(self, image: str) -> str:
        own = self._on(image)
        return digest([own.digest, own.decisions.tolist()])

    def _on(self, image: str) -> Detections:
        return self.decided[np.isin(self.decided.images, [image, ""])]
