"""Seeded random weights and pixels, which the oracle and the tests both make for themselves."""

import hashlib

import numpy as np
import torch

STATS = {
    "band_min_values": [3, 0, 10],
    "band_max_values": [250, 255, 240],
    "scaled_mean_values": [0.42, 0.47, 0.38],
    "scaled_std_values": [0.21, 0.18, 0.25],
}
# What each case's .emd says.
CASES = {
    "dual": {"Classes": [{"Value": 1, "Name": "Decking"}, {"Value": 2, "Name": "Hole"}]},
    "hole": {
        "Classes": [{"Value": 2, "Name": "Hole"}],
        "NormalizationStats": STATS,
        "ExtractBands": [2, 0, 1],
    },
}


def _uniform(name, shape):
    """From -1 to 1. A hash, unlike a library's generator, is the same in every release."""
    raw = hashlib.shake_128(name.encode()).digest(2 * int(np.prod(shape)))
    return torch.from_numpy(np.frombuffer(raw, "<i2").astype(np.float32) / 32768).reshape(shape)


def random_weights(shapes):
    """No tensor is left at the 0 or 1 that it starts from, where a mix-up would not show."""
    weights = {}
    for name, shape in shapes.items():
        noise = _uniform(name, shape)
        if name.endswith(("relative_position_index", "num_batches_tracked")):
            weights[name] = torch.zeros(shape, dtype=torch.int64)
        elif name.endswith("running_var") or (name.endswith("weight") and len(shape) == 1):
            weights[name] = 1 + 0.4 * noise
        elif len(shape) == 1:
            weights[name] = 0.2 * noise
        elif name.endswith(
            (
                "table",
                "encoding.weight",
                "query_feat.weight",
                "level_embed.weight",
                "query_embed.weight",
            )
        ):
            weights[name] = 1.5 * noise
        else:
            # Small branches keep the queries apart, and small embeddings the masks off 0 and 1.
            gain = 0.6 if "transformer_decoder" in name or "mask_embed.4" in name else 1.7
            weights[name] = gain * noise / np.prod(shape[1:]) ** 0.5
    return weights


def pixels(side):
    """Rows x columns x RGB, with structure at several scales."""
    layers = (
        _uniform(f"pixels {step}", (side // step, side // step, 3))
        .numpy()
        .repeat(step, 0)
        .repeat(step, 1)
        for step in (1, 8, 32)
    )
    return (128 + 42 * sum(layers)).astype(np.uint8)
