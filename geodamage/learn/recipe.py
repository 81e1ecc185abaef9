"""What decides a model, given its data: the default recipe, its presets, and the roof paper's."""

from dataclasses import dataclass, field
from typing import Any

from geodamage import defaults
from geodamage.geo.polygons import are_grades
from geodamage.store.card import SIAMESE

MASK2FORMER = "mask2former"
CUTMIX = 0.5


@dataclass(frozen=True)
class Recipe:
    """None stands for what suits the device and the data."""

    arch: str = "light-unet"
    encoder: str = "convnext_tiny.fb_in22k"
    classes: list[str] = field(default_factory=list)
    exclusive: bool = False
    pretrained: bool | str = True
    freeze_encoder: bool = False
    downsample: int | None = None
    crop: int | None = None
    batch_size: int | None = None
    sampling: str = "objects"
    augment: str = "full"
    cutmix: float = 0.0  # the share of crops that get a piece of another
    paste: float | None = None  # the share of crops of intact roofs that get damage from others
    hard_classes: list[str] = field(default_factory=list)
    loss: str = "dice"
    class_weights: bool = False
    optimizer: str = "adamw"
    lr: float = 1.5e-3
    encoder_lr: float | None = 1.5e-4  # for a pretrained one; None is the same as `lr`
    weight_decay: float = 0.05
    schedule: str = "decay"
    average: bool = True
    monitor: str = "f1"
    min_gain: float = 0.0
    val_share: float = 0.15
    seed: int = 0

    @property
    def graded(self) -> bool:
        return self.exclusive and are_grades(self.classes)


Changes = dict[str, Any]

PRESETS: dict[str, Changes] = {
    "fast": {"encoder": "resnet18.a1_in1k", "lr": 2e-3, "encoder_lr": 6e-4},
    defaults.PRESET: {},
    "robust": {
        "arch": "shortcut-unet", "encoder": "vit_small_patch14_dinov2.lvd142m",
        "augment": "strong", "lr": 2e-3, "encoder_lr": 3e-5,
    },
}  # fmt: skip
SET_PREDICTION: Changes = {
    "encoder": "swin-tiny",
    "exclusive": True,
    "lr": 2e-4,
    "encoder_lr": 5e-5,
}
# A few labels make a validation too small to choose an epoch or a threshold by.
FINE_TUNING: Changes = {"monitor": "last"}
# So do the rare grades, which are too precious to hold out.
GRADING: Changes = {"exclusive": True, "monitor": "last", "val_share": 0.05}
PAPER: Changes = {
    "arch": MASK2FORMER, "encoder": "swin-large", "exclusive": True, "downsample": 1, "crop": 512,
    "batch_size": 4, "sampling": "tiles", "augment": "paper", "lr": 1e-4, "encoder_lr": None,
    "weight_decay": 0.01, "schedule": "constant", "average": False, "monitor": "loss",
    "min_gain": 0.001, "val_share": 0.1,
}  # fmt: skip
PAPER_EPOCHS, PAPER_PATIENCE = 100, 5


def choose_recipe(
    name: str, preset: str, paired: bool, inherited: Changes, asked: Changes
) -> Recipe:
    """`inherited` comes from a model to start from, and `asked` from the options."""
    asked = {key: value for key, value in asked.items() if value is not None}
    arch = (inherited | asked).get("arch")
    if name == "paper":
        base: Changes = PAPER | {"class_weights": len(asked["classes"]) > 1}
        if arch not in (None, MASK2FORMER):
            base["encoder"] = PRESETS[preset].get("encoder", Recipe.encoder)
    else:
        if inherited.get("encoder") == PRESETS["robust"]["encoder"]:  # other rates would wreck it
            preset = "robust"
        base = SET_PREDICTION if arch == MASK2FORMER else PRESETS[preset]
        base = base | (FINE_TUNING if inherited else {}) | ({"arch": SIAMESE} if paired else {})
        base = base | (GRADING if are_grades(asked["classes"]) else {})
    usual = Recipe(**base | inherited)
    if usual.encoder_lr is not None and "lr" in asked:
        base = base | {"encoder_lr": usual.encoder_lr / usual.lr * asked["lr"]}
    return Recipe(**base | inherited | asked)
