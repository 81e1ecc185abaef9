"""Rebuild the built-in model: python -m recipe DATA OUT

A trial model learns from part of the imagery, and its cutoffs are chosen on the rest. It then
labels the towns that have no outlines and finds hard negatives, and learns on from everything.
Each step is an ordinary command, and a second run carries on where the first stopped.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from geodamage import defaults
from geodamage.store.card import read_card
from paper.__main__ import geodamage
from recipe.corrections import correct
from recipe.sites import CHECK, CREDITS, DAMAGE, SITES, Site

TILES = ("--resolution", 0.1, "--size", 128)
TRAINING = ("--preset", "robust", "--crop", 256, "--batch-size", 4, "--paste", 0.3, "--resume")
TRIAL_STEPS, STEPS = 2000, 6000
MEASURED_RANGE = [0.02, 0.3]
# Attention ends at every 256th pixel anyway, so a wider overlap adds time and no accuracy.
WINDOW, PADDING = 512, 8


def tiled(site: Site, data: Path, out: Path, *more: object) -> Path:
    split = data / site.folder / "train"
    if site.is_damaged:
        labels = ["--labels", split / "labels.gpkg", "--boundary", split / "boundaries.gpkg"]
    else:
        labels = [word for name in DAMAGE for word in ("--absent", name)]
        labels += ["--labels", split / "labels"] * site.outlined
    options = (*labels, *TILES, "--stride", site.stride, *more)
    geodamage("tile", *site.images(data), *options, "-o", out / site.name)
    return out / site.name


def trial_model(data: Path, out: Path, steps: int) -> Path:
    if not (trial := out / "trial.safetensors").exists():
        sets = {site: tiled(site, data, out / "trial") for site in SITES}
        val = (word for site in SITES if site.held for word in ("--val", sets[site]))
        fitted = (sets[site] for site in SITES if not site.held)
        geodamage("train", *fitted, *val, *TRAINING, "--steps", steps, "-o", trial)
    return trial


def taught(site: Site, data: Path, out: Path, trial: Path) -> Path:
    if site.is_damaged:
        return tiled(site, data, out / "final")
    scores, corrected = out / "scores" / site.name, out / "corrected" / site.name
    geodamage("predict", *site.images(data), "--model", trial, "-o", scores)
    for prediction in scores.glob("*.tif"):
        correct(prediction, corrected)
    return tiled(site, data, out / "final", "--teacher", corrected)


def pack(final: Path, trial: Path, path: Path) -> None:
    """The final model has seen all the damage, so what was measured on the trial stands for it."""
    from geodamage.learn.model_file import load_model, save_model

    model, tried = load_model(final), read_card(trial)
    measured = ("thresholds", "min_areas", "min_confidences", "any_size", "int8_weight_bits")
    # Its own validation was of bare ground, and says nothing.
    record = {name: model.card.training[name] for name in ("crop", "steps", "sources")}
    model.card = replace(
        model.card,
        **{name: getattr(tried, name) for name in measured},
        window=WINDOW,
        padding=PADDING,
        measured_range=MEASURED_RANGE,
        training=record | {"trial_steps": tried.training["steps"], "credits": CREDITS},
    )
    save_model(model, path, compact=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m recipe", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with storm/, drone/ and intact/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, nargs=2, default=(TRIAL_STEPS, STEPS))
    data, out, steps = vars(parser.parse_args()).values()
    trial, final = trial_model(data, out, steps[0]), out / "final.safetensors"
    sets = [taught(site, data, out, trial) for site in SITES]
    options = ("--val", tiled(CHECK, data, out / "final"), *TRAINING, "--steps", steps[1])
    geodamage("train", *sets, "--init", trial, *options, "-o", final)
    pack(final, trial, path := out / f"{defaults.MODEL}.safetensors")
    print(path)


if __name__ == "__main__":
    main()
