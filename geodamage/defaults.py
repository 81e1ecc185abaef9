"""Defaults and choices that the functions and the command line share. Imports nothing."""

RESOLUTION = 0.05
RESAMPLING = "cubic"
RESAMPLINGS = ("cubic", "bilinear", "nearest")
RECIPE = "default"
RECIPES = ("default", "paper")

TILE_SIZE = 512
TILE_STRIDE = 128

PRESET = "balanced"
# The choices of train's options.
TRAINING = {
    "preset": ("fast", "balanced"),
    "sampling": ("objects", "tiles"),
    "augment": ("full", "dihedral", "paper", "none"),
    "loss": ("dice", "focal", "cross-entropy"),
    "optimizer": ("adamw", "adam"),
    "schedule": ("decay", "constant"),
    "monitor": ("f1", "loss"),
}

DEVICE = "auto"
PRECISION = "auto"
PRECISIONS = ("auto", "fp32", "half", "int8")
BLOCK_SIZE = 3072
