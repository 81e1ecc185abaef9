"""Defaults and choices that the functions and the command line share. Imports nothing."""

RESOLUTION = 0.05
RESAMPLING = "cubic"
RESAMPLINGS = ("cubic", "bilinear", "nearest")
RECIPE = "default"
RECIPES = ("default", "paper")

TILE_SIZE = 512
TILE_STRIDE = 128

ARCH = "unet"
ENCODER = "convnext_tiny.fb_in22k"
VAL_SHARE = 0.15
LEARNING_RATE = 4e-4

DEVICE = "auto"
PRECISION = "auto"
PRECISIONS = ("auto", "fp32", "half", "int8")
BLOCK_SIZE = 3072
