"""Grids, scenes, polygons and block scheduling. Nothing here imports torch."""
