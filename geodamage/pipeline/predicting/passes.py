"""From models and options to the passes over a scene, and the bands that they fill."""

from collections.abc import Sequence

from geodamage import defaults
from geodamage.errors import require, require_choice
from geodamage.geo.files import Paths, as_list
from geodamage.learn.blending import Pass, class_order
from geodamage.limits import MAX_WINDOW
from geodamage.store.card import ModelFile
from geodamage.store.prediction import THRESHOLD, Band

PAPER_SIZE, PAPER_PADDING = 512, 128


def plan_passes(
    models: Paths | None, recipe: str, size: int | None, padding: int | None, tta: bool
) -> tuple[Pass, ...]:
    require_choice("--recipe", recipe, defaults.RECIPES)
    files = [ModelFile.open(path) for path in as_list(defaults.MODEL if models is None else models)]
    require(files, "No model was given.")
    listed = ", ".join(
        f"{file.path} at {file.card.resolution:g} {file.card.units}" for file in files
    )
    require(
        len({(round(file.card.resolution, 9), file.card.units) for file in files}) == 1,
        f"The models differ in resolution: {listed}. Predict with each on its own.",
    )
    if recipe == "paper":
        size = PAPER_SIZE if size is None else size
        padding = PAPER_PADDING if padding is None else padding
    return tuple(_pass(file, size, padding, recipe != "paper", tta) for file in files)


def _pass(
    model: ModelFile, size: int | None, padding: int | None, may_cut: bool, tta: bool
) -> Pass:
    card = model.card
    size = card.window if size is None else size
    padding = min(card.padding, size // 4) if padding is None else padding
    step = 32 * card.downsample
    require(
        size % step == 0 and step <= size <= MAX_WINDOW,
        f"--size must be a multiple of {step}, up to {MAX_WINDOW}.",
    )
    require(
        0 <= padding <= size * 3 // 8,
        f"--padding must be from 0 to {size * 3 // 8} for {size} px windows.",
    )
    require(card.only_window in (None, size), f"{model.path} takes only --size {card.only_window}.")
    return Pass(model, size, padding, card.any_size and may_cut, views=8 if tta else 1)


def require_pairing(passes: Sequence[Pass], has_before: bool) -> None:
    paired = [each.model.path for each in passes if each.model.card.paired]
    if paired:
        require(has_before, f"{paired[0]} compares two images. Pass the earlier one with --before.")
    require(
        paired or not has_before,
        f"{passes[0].model.path} looks at one image. Leave out --before, or train on pairs.",
    )


def output_bands(passes: Sequence[Pass]) -> list[Band]:
    """A band for each class. Models that share a class are averaged."""
    bands = []
    for name in class_order(passes):
        cards = [each.model.card for each in passes if name in each.model.card.classes]
        groups = {"|".join(sorted(card.classes)) if card.exclusive else None for card in cards}
        require(
            len(groups) == 1,
            f"Several models give {name}, but not among the same exclusive classes, so they "
            "cannot be averaged. Predict with each on its own.",
        )
        threshold = sum(card.thresholds.get(name, THRESHOLD) for card in cards) / len(cards)
        group = groups.pop()
        graded = all(card.graded for card in cards)
        least = min(
            (card.min_areas[name] for card in cards if name in card.min_areas), default=None
        )
        sure = min(card.min_confidences.get(name, 0) for card in cards) or None
        bands.append(Band(name, None if group else round(threshold), group, graded, least, sure))
    return bands
