"""Connected groups of numbered things."""

import numpy as np


def connected_groups(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` things, the lowest number that a chain of pairs links it to."""
    root = np.arange(count)
    while len(pairs := pairs[pairs[:, 0] != pairs[:, 1]]):
        np.minimum.at(root, pairs.max(1), pairs.min(1))
        while not np.array_equal(higher := root[root], root):
            root = higher
        pairs = root[pairs]
    return root


def grouped(group: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """The sum of each group's rows."""
    return np.reshape(
        [np.bincount(group, each, count) for each in rows.T], (rows.shape[1], count)
    ).T
