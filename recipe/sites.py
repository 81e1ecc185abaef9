"""The imagery that the built-in model learns from, and the part that its trial never sees."""

from dataclasses import dataclass
from pathlib import Path

DAMAGE = ("decking", "hole", "tarp")
# Crops with near numbers are neighbours. The single ones show the same ground as another here.
HELD_CROPS = (
    *range(480, 600), *range(1140, 1250), *range(5000, 6000), *range(7800, 7900),
    *range(8650, 9300), *range(10500, 11600), *range(12000, 12100), 6104, 7653, 7654, 16784,
)  # fmt: skip


@dataclass(frozen=True)
class Site:
    name: str
    folder: str
    patterns: tuple[str, ...]
    outlined: bool = True  # or else its buildings come from the trial model
    held: bool = False
    # A dataset is sampled by the root of its number of tiles, so this sets its weight.
    stride: int = 128

    @property
    def is_damaged(self) -> bool:
        return self.folder == "storm"

    def images(self, data: Path) -> list[Path]:
        folder = data / self.folder / "train" / "images"
        found = sorted(path for pattern in self.patterns for path in folder.glob(f"{pattern}.tif"))
        if self.is_damaged:
            return [path for path in found if (int(path.stem[4:]) in HELD_CROPS) == self.held]
        return found


SITES = (
    Site("storm", "storm", ("*",), stride=64),
    Site("storm-held", "storm", ("*",), held=True, stride=64),
    Site("towns", "drone", ("banepa*", "nairobi*", "zanzibar*")),
    Site("kampala", "drone", ("kampala*",), held=True),
    Site("nacala", "intact", ("nacala",), held=True),
    Site("open-ground", "intact", ("caliterra_9404", "garfield", "neon_woods", "unguja*")),
    Site("chia", "intact", ("chia*",), outlined=False),
    Site("bogota", "intact", ("bogota*",), outlined=False, held=True),
    Site("country", "intact", ("boruszyn*", "lake*"), outlined=False),
)
# Training needs some validation, and bare ground is what can best be spared.
CHECK = Site("check", "intact", ("caliterra_9379",))

# These go into the model's file, so that they travel with the weights.
CREDITS = {
    "licence": "CC BY 4.0, fine-tuned from DINOv2 by Meta AI (Apache 2.0)",
    "storm": "GlobalMedic's RescUAV team, on OpenAerialMap (CC BY 4.0); model-labelled",
    "towns": "OpenAerialMap (CC BY 4.0), outlined by OpenStreetMap contributors (ODbL)",
    "nacala": "Nacala-Roof-Material, Guthula et al. 2024 (CC0; ODbL)",
    "unguja": "Zanzibar Mapping Initiative, Commission for Lands (CC BY 4.0)",
    "chia, bogota": "Andres Gomez Casanova, MaptimeBogota (public domain)",
    "boruszyn": "Andrew Zaborowski, OpenStreetMap-PL (CC BY 3.0)",
    "garfield, caliterra": "OpenDroneMap; Dennis Baldwin (CC0)",
    "lake": "Jacob Solawetz, Roboflow (MIT)",
    "neon_woods": "National Ecological Observatory Network (CC0)",
}
