"""RescueNet: drone pictures with no georeference, and masks that grade each building."""

from pathlib import Path

from geodamage.formats import masks
from geodamage.formats.labelled import BACKGROUND, GRADES, Sample, subfolders

LAYOUT = "RescueNet's <split>-org-img/ and <split>-label-img/"
# For each release: the value of an undamaged building, and the highest value.
RELEASES = {2021: (3, 11), 2023: (2, 10)}


def samples_in(release: int, folder: Path) -> list[Sample]:
    undamaged, highest = RELEASES[release]
    classes = dict.fromkeys(range(highest + 1), BACKGROUND) | dict(enumerate(GRADES, undamaged))
    for images in (path for path in subfolders(folder) if path.name.endswith("-org-img")):
        labels = folder / images.name.replace("-org-img", "-label-img")
        return masks.paired(classes, images, labels)
    return []
