"""From the options of `train` and its datasets to a recipe that can be trained."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from geodamage import defaults
from geodamage.errors import InputError, require, require_choice, require_within
from geodamage.geo.polygons import GRADES, ON_ROOFS, OUTLINES, are_grades, class_name
from geodamage.learn.recipe import CUTMIX, MASK2FORMER, Recipe, choose_recipe
from geodamage.limits import MAX_CLASSES
from geodamage.progress import log
from geodamage.store.card import SIAMESE, Card, read_card
from geodamage.store.dataset import NOT, Dataset


def planned_recipe(
    options: Mapping[str, Any], sets: Sequence[Dataset], val_sets: Sequence[Dataset]
) -> Recipe:
    _check(options)
    names, paired = (
        class_names(options["classes"], sets, val_sets),
        any(scene.paired for each in sets for scene in each.scenes),
    )
    earlier = None if options["init"] is None else read_card(options["init"])
    recipe = _recipe(options, names, paired, earlier)
    if paired and earlier and not earlier.paired:
        log.warning(f"{options['init']} looks at one image, so the new model will too.")
    _require_trainable(recipe, [*sets, *val_sets])
    return recipe


def _check(options: Mapping[str, Any]) -> None:
    given = {name: value for name, value in options.items() if value is not None}
    for name, choices in (defaults.TRAINING | {"recipe": defaults.RECIPES}).items():
        require_choice(f"--{name}", given.get(name, choices[0]), choices)
    for name in ("epochs", "steps", "max_minutes", "patience", "lr", "encoder_lr", "threads"):
        require(0 < given.get(name, 1) < math.inf, f"--{name.replace('_', '-')} must be above 0.")
    require("epochs" not in given or "steps" not in given, "Give --epochs or --steps, not both.")
    for name in ("cutmix", "paste"):
        require(0 <= given.get(name, 0) <= 1, f"--{name} is a share of the crops, from 0 to 1.")
    crop = given.get("crop", 64)
    require(crop >= 64 and crop % 32 == 0, "--crop must be a multiple of 32, from 64.")
    require(given.get("downsample", 1) in (1, 2, 4), "--downsample must be 1, 2 or 4.")
    require(given.get("batch_size", 2) >= 2, "--batch-size must be at least 2.")
    require(0 < given.get("val_share", 0.1) <= 0.5, "--val-share must be above 0 and at most 0.5.")
    require(
        min(given["seed"], given.get("workers", 0)) >= 0,
        "--seed and --workers must not be negative.",
    )
    require(
        given["pretrained"]
        or not (given["freeze_encoder"] or "encoder_weights" in given or "init" in given),
        "--no-pretrained cannot go with --init, --encoder-weights or --freeze-encoder.",
    )


def _recipe(
    options: Mapping[str, Any], classes: list[str], paired: bool, earlier: Card | None
) -> Recipe:
    asked = {name: options[name] for name in Recipe.__dataclass_fields__ if name in options}
    weights = options["encoder_weights"]
    asked |= {
        "classes": classes,
        "hard_classes": [class_name(name) for name in asked["hard_classes"]] or None,
        "arch": asked["arch"] and asked["arch"].lower(),
        "encoder": asked["encoder"] and asked["encoder"].removeprefix("tu-"),
        "pretrained": str(weights) if weights else asked["pretrained"],
    }
    inherited: dict[str, Any] = {}
    if earlier is not None:
        inherited = {"arch": earlier.arch, "encoder": earlier.encoder}
        require(
            not weights and all(asked[name] in (None, own) for name, own in inherited.items()),
            f"--init brings its own network, {earlier.arch} on {earlier.encoder}. "
            "Leave out --arch, --encoder and --encoder-weights.",
        )
        inherited["exclusive"] = earlier.exclusive
    if options["patience"] is not None and options["recipe"] != "paper":
        asked["monitor"] = asked["monitor"] or "f1"  # to stop early is to trust validation
    if asked["hard_classes"] and asked["cutmix"] is None:
        asked["cutmix"] = CUTMIX
    recipe = choose_recipe(options["recipe"], options["preset"], paired, inherited, asked)
    for name in recipe.hard_classes:
        require(
            name in classes, f"--hard-class names {name}, and the classes are {', '.join(classes)}."
        )
    require(
        not recipe.cutmix or recipe.sampling == "objects" or asked["cutmix"] is None,
        "--cutmix needs --sampling objects.",
    )
    require(
        not recipe.paste
        or (
            set(classes) & set(OUTLINES) and set(classes) & set(ON_ROOFS) and recipe.arch != SIAMESE
        ),
        "--paste needs single images, with the class building and one of decking, hole and tarp.",
    )
    if recipe.arch == MASK2FORMER:
        require(recipe.exclusive, "Mask2Former's classes are exclusive. Leave out --independent.")
        require(options["loss"] is None, "Mask2Former has a loss of its own. Leave out --loss.")
    else:
        require(not weights or Path(weights).is_file(), f"{weights} does not exist.")
    return recipe


def _require_trainable(recipe: Recipe, sets: Sequence[Dataset]) -> None:
    require_within(MAX_CLASSES, len(recipe.classes), "classes", "The data", "Choose with --class.")
    scenes = [scene for each in sets for scene in each.scenes]
    for name in recipe.classes:
        require(
            any(not s.reviewed or NOT + name in s.objects for s in scenes if name in s.classes),
            f"Only accepted polygons show {name}, and nothing shows where it is not. "
            "Add a fully labelled dataset.",
        )
    for each in sets if recipe.arch == SIAMESE else ():
        require(
            each.paired,
            f"{SIAMESE} learns from pairs, and {each.path} has images with none from before. "
            "Tile them with --before, or pass --arch light-unet to learn from one image.",
        )
    for each in sets if recipe.arch == MASK2FORMER else ():
        for scene in each.scenes:
            require(
                len(recipe.classes) == 1 or not scene.reviewed,
                f"{each.path} holds decisions on one class at a time, and Mask2Former's loss needs "
                "every class. Train a model per class, with --class.",
            )
            require(
                set(recipe.classes) <= set(scene.classes),
                f"{scene.name} in {each.path} is labelled only for {', '.join(scene.classes)}, and "
                "Mask2Former's loss needs every class. Train a model per class, with --class.",
            )


def class_names(
    asked: Sequence[str], sets: Sequence[Dataset], val_sets: Sequence[Dataset]
) -> list[str]:
    require(sets, "No dataset was given.")
    present = list(dict.fromkeys(name for each in sets for name in each.classes))
    shown = {name.removeprefix(NOT) for each in sets for name in each.totals["objects"]}
    names = list(dict.fromkeys(map(class_name, asked))) or present
    require(
        not shown.isdisjoint(names) or not set(names) <= set(present),
        f"The data shows only where {', '.join(names)} is not. Add a dataset with labels of it.",
    )
    if not asked and (unseen := [name for name in names if name not in shown]):
        log.warning(f"No dataset has a polygon of {', '.join(unseen)}, which is left out.")
        names = [name for name in names if name in shown]
    if missing := [name for name in names if name not in present]:
        raise InputError(
            f"No dataset has the class {', '.join(missing)}. They have: {', '.join(present)}."
        )
    for each in val_sets:
        require(
            set(each.classes) & set(names),
            f"{each.path} has the classes {', '.join(each.classes)}, "
            f"and none of {', '.join(names)}.",
        )
    return sorted(names, key=GRADES.index) if are_grades(names) else names


def shared_resolution(sets: Sequence[Dataset]) -> float:
    listed = ", ".join(f"{each.path} at {each.resolution:g} {each.units}" for each in sets)
    require(
        len({(each.resolution, each.units) for each in sets}) == 1,
        f"The datasets differ in resolution: {listed}. Tile them with one --resolution.",
    )
    return sets[0].resolution
