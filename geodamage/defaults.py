"""Defaults and choices that the functions and the command line share. Imports nothing."""

RESOLUTION = 0.05
RESAMPLING = "cubic"
RESAMPLINGS = ("cubic", "bilinear", "nearest")
RECIPE = "default"
RECIPES = ("default", "paper")

MODEL = "roofs"  # the built-in one
MAX_SHIFT = 10.0

TILE_SIZE = 512
TILE_STRIDE = 128

PRESET = "balanced"
# The choices of train's options.
TRAINING = {
    "preset": ("fast", "balanced", "robust"),
    "sampling": ("objects", "tiles"),
    "augment": ("full", "strong", "dihedral", "paper", "none"),
    "loss": ("dice", "focal", "cross-entropy"),
    "optimizer": ("adamw", "adam"),
    "schedule": ("decay", "constant"),
    "monitor": ("f1", "loss", "last"),
}

SPLIT = (70.0, 15.0, 15.0)
SHARES = (1.0, 3.0, 5.0, 10.0, 20.0, 30.0, 50.0, 75.0, 100.0)

DEVICE = "auto"
PRECISION = "auto"
PRECISIONS = ("auto", "fp32", "half", "int8")
BLOCK_SIZE = 3072

TITLE = "Damage report"
# The settings of assess.
ASSESSMENT = {
    "min_observed_pct": 50,
    "offset_m": 2,
    "speck_m2": 0.1,
    "minor_cover_pct": 2,
    "moderate_cover_pct": 15,
    "severe_cover_pct": 50,
    "moderate_panels": 0.5,
    "severe_panels": 3,
    "destroyed_deck_pct": 25,
    "graded_pct": 25,
    "panel_m2": 2.97,
    "waste_pct": 10,
    "repairable_deck_pct": 50,
    "flat_degrees": 5,
}
