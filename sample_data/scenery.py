"""Everything but the roofs, including the decoys that share the colours of damage."""

import numpy as np
import shapely
from canvas import Canvas, Frame, Rng, blob, random_point, rectangle
from houses import ROOFS, VOID, WOOD, House
from shapely import LineString, Polygon, affinity
from shapely.geometry.base import BaseGeometry

Tree = tuple[float, float, float]  # x, y, crown radius


def make_roads(canvas: Canvas, rng: Rng) -> tuple[Polygon, Polygon]:
    """A paved street across the picture and a dirt track that leaves it."""
    centre = canvas.extent().centroid
    frame = Frame(centre.x + rng.uniform(-8, 8), centre.y + rng.uniform(-8, 8), rng.uniform(0, 6))
    t = np.linspace(-80, 80, 81)
    street = LineString(np.column_stack([t, rng.uniform(3, 7) * np.sin(t / 22)]))
    track = LineString(np.column_stack([3 * np.sin(t / 14), t])[40:])
    return frame.place(street.buffer(2.3)), frame.place(track.buffer(1.4))


def paint_ground(
    canvas: Canvas, rng: Rng, street: Polygon, track: Polygon, yards: BaseGeometry
) -> None:
    canvas.rgb[:] = (76, 108, 54)
    canvas.blend((124, 130, 72), 0.4 + 0.28 * canvas.noise(rng, 11, 4, 1.2, 0.4))
    wear = canvas.noise(rng, 9, 3, 1, 0.35, 0.15)
    canvas.blend((136, 112, 84), wear * 0.7 - 0.5 + 2 * canvas.soft_mask(yards, 1.0))
    canvas.rgb *= 1 + 0.075 * canvas.noise(rng, 0.13, 0.4, 1.2)[..., None]
    grit = 1 + 0.04 * canvas.noise(rng, 2.5, 0.6, 0.12)[..., None]
    verge = canvas.soft_mask(track.union(street.buffer(0.5)), 0.35)
    canvas.blend(grit * (158, 136, 106), verge * (1 + 0.2 * wear))
    silt = np.clip(0.4 * wear, 0, 0.8)
    canvas.blend(grit * (122, 122, 124), canvas.soft_mask(street, 0.06) * (1 - silt))


def paint_debris(canvas: Canvas, rng: Rng, area: Polygon, count: int) -> None:
    """Planks, plywood in the very colour of decking, and torn roofing sheets."""
    for _ in range(count):
        frame = Frame(*random_point(rng, area), rng.uniform(0, np.pi))
        kind = rng.choice(["plank", "plywood", "sheet"], p=[0.76, 0.1, 0.14])
        low, high = ((0.8, 0.1), (3.2, 0.24)) if kind == "plank" else ((1.2, 0.7), (2.4, 1.2))
        shape = frame.place(rectangle(*rng.uniform(low, high)))
        canvas.rgb[canvas.cells(shape.buffer(0.05)).index] *= 0.75
        cells = canvas.cells(shape)
        colour, light = WOOD, rng.normal(rng.uniform(0.6, 1.05), 0.03, cells.x.shape)
        if kind == "sheet":
            colour = np.array(ROOFS[rng.integers(len(ROOFS))])
            light += 0.1 + 0.07 * np.sin(frame.local(cells)[1] * 24)
        canvas.paint(cells, colour, light)


def paint_wreck(canvas: Canvas, rng: Rng, wreck: House) -> None:
    cells = canvas.cells(wreck.footprint.buffer(-0.5))
    canvas.paint(cells, VOID * 2, rng.normal(1, 0.15, cells.x.shape))
    paint_debris(canvas, rng, wreck.footprint.buffer(-0.3), int(wreck.footprint.area * 2.6))


def place_trees(rng: Rng, land: Polygon, taken: BaseGeometry) -> list[Tree]:
    """Crowns keep clear of roofs, so that no label is hidden."""
    trees: list[Tree] = []
    for _ in range(170):
        x, y, radius = *random_point(rng, land), rng.uniform(1.1, 3.6)
        if taken.distance(shapely.Point(x, y)) > radius * 1.25:
            trees.append((x, y, radius))
    return trees[:55]


def paint_shadows(
    canvas: Canvas, rng: Rng, houses: list[House], trees: list[Tree], sun: float
) -> None:
    away = -0.36 * np.array([np.cos(sun), np.sin(sun)])  # metres of shadow per metre of height
    walls = []
    for house in houses:
        ring, shift = shapely.get_coordinates(house.footprint), away * house.height
        edges = np.stack([ring[:-1], ring[1:], ring[:-1] + shift, ring[1:] + shift], axis=1)
        walls.extend(shapely.convex_hull(shapely.multipoints(edges)).tolist())
    crowns = [affinity.translate(blob(rng, x, y, r, 30, 0.2), *away * r) for x, y, r in trees]
    # Some wall shadows are as black as a hole.
    depth = np.clip(0.7 + 0.12 * canvas.noise(rng, 14), 0.55, 0.86)
    shade = np.maximum(
        depth * canvas.soft_mask(shapely.union_all(walls), 0.06),
        0.55 * canvas.soft_mask(shapely.union_all(crowns), 0.16),
    )
    canvas.rgb *= 1 - shade[..., None] * np.float32((1, 0.98, 0.88))


def paint_tree(canvas: Canvas, rng: Rng, tree: Tree, sun: float, leaves: np.ndarray) -> None:
    x, y, radius = tree
    colour = np.array((58, 96, 44)) + rng.uniform(0, 1) ** 2 * np.array((48, 18, 14))
    if rng.random() < 0.25:
        paint_palm(canvas, rng, tree, colour * 1.2)
        return
    canvas.paint(canvas.cells(blob(rng, x, y, radius * 0.8, 20, 0.15)), colour, 0.5)
    # Outer clumps go first, so the top of the crown covers them.
    for reach in np.sort(rng.uniform(0, 0.7, int(12 * radius**1.5)))[::-1] ** 0.5:
        angle, size = rng.uniform(0, 2 * np.pi), rng.uniform(0.35, 0.7)
        clump = Frame(x + reach * radius * np.cos(angle), y + reach * radius * np.sin(angle), sun)
        cells = canvas.cells(blob(rng, clump.x, clump.y, size, 14, 0.3))
        light = 1.05 + reach * (0.3 * np.cos(angle - sun) - 0.2)
        light += 0.22 * clump.local(cells)[0] / size + 0.13 * leaves[cells.index]
        canvas.paint(cells, colour, light)


def paint_palm(canvas: Canvas, rng: Rng, tree: Tree, colour: np.ndarray) -> None:
    x, y, radius = tree
    frond = Polygon([(0, 0), (0.4, 0.1), (0.8, 0.07), (1.1, -0.04), (0.7, -0.1), (0.3, -0.07)])
    for angle in rng.uniform(0, 2 * np.pi, 24):
        frame, size = Frame(x, y, angle), radius * rng.uniform(0.7, 1.05)
        cells = canvas.cells(frame.place(affinity.scale(frond, size, size, origin=(0, 0))))
        u, v = frame.local(cells)
        canvas.paint(cells, colour, rng.uniform(0.75, 1.3) + 0.14 * np.sin(30 * (u - abs(v))))
