"""Houses: their layout, their roofs and the damage to them."""

from dataclasses import dataclass

import numpy as np
import shapely
from canvas import Canvas, Frame, Rng, blob, random_point, rectangle
from shapely import Polygon, affinity
from shapely.geometry.base import BaseGeometry

ROOFS = [
    (176, 58, 52), (58, 108, 170), (62, 134, 104), (200, 205, 210), (226, 226, 222),
    (150, 158, 166), (72, 158, 172), (128, 44, 54), (140, 180, 208), (206, 112, 104),
    (142, 82, 58), (66, 70, 78), (56, 78, 72),  # rusty and dark: near the damage colours
]  # fmt: skip
RUST = np.array((132, 74, 50))
WOOD = np.array((200, 166, 114))
VOID = np.array((19, 17, 18))
AREAS = {"decking": (1.5, 15.0), "hole": (1.0, 8.0)}  # square metres

# A roof plane, and the direction in which it falls (None where it is flat), in local axes.
Facet = tuple[BaseGeometry, float | None]


@dataclass(frozen=True)
class House:
    frame: Frame
    facets: list[Facet]
    footprint: Polygon
    height: float
    use: str


def pitched(length: float, width: float, hip: bool) -> list[Facet]:
    a, b = length / 2, width / 2
    ridge = a - 0.95 * b if hip else a
    facets: list[Facet] = []
    for s in (1, -1):
        side = Polygon([(-a, s * b), (a, s * b), (ridge, 0), (-ridge, 0)])
        facets.append((side, s * np.pi / 2))
        if hip:
            end = Polygon([(s * a, -b), (s * a, b), (s * ridge, 0)])
            facets.append((end, 0 if s > 0 else np.pi))
    return facets


def wing(length: float, width: float, reach: float) -> list[Facet]:
    """The short leg of an L, which meets the main roof in two valleys."""
    half = width * 0.36
    mid, eave = length / 2 - half, width / 2
    facets: list[Facet] = []
    for s in (1, -1):
        edge = mid + s * half
        corners = [(mid, eave - half), (edge, eave), (edge, eave + reach), (mid, eave + reach)]
        facets.append((Polygon(corners), 0 if s > 0 else np.pi))
    return facets


def make_house(rng: Rng, frame: Frame, use: str) -> House:
    shed = use == "shed"
    length, width = rng.uniform((4, 3), (5.5, 3.8)) if shed else rng.uniform((8, 5.5), (12, 7.8))
    style = rng.choice(["gable", "flat"] if shed else ["gable", "gable", "hip", "hip", "flat", "L"])
    outline = rectangle(length, width)
    facets = [(outline, None)] if style == "flat" else pitched(length, width, style == "hip")
    if style == "L":
        leg = wing(length, width, rng.uniform(2.5, 4))
        facets += leg
        outline = shapely.union_all([outline, *(shape for shape, _ in leg)], grid_size=0.001)
    height = 2.2 if shed else rng.uniform(3, 5.5)
    return House(frame, facets, frame.place(outline.simplify(0.01)), height, use)


def place_houses(rng: Rng, land: Polygon, roads: BaseGeometry, count: int) -> list[House]:
    houses: list[House] = []
    taken = roads.buffer(0.8)
    for _ in range(4000):
        # Sheds come last, as they fit in the gaps.
        use = "shed" if len(houses) >= count - 3 else rng.choice(["home", "shop"], p=[0.8, 0.2])
        house = make_house(rng, Frame(*random_point(rng, land), rng.uniform(0, 6.28)), str(use))
        if land.contains(house.footprint) and not taken.intersects(house.footprint):
            houses.append(house)
            taken = taken.union(house.footprint.buffer(1.8))
        if len(houses) == count:
            break
    return houses


def paint_roof(
    canvas: Canvas, rng: Rng, house: House, colour: np.ndarray, sun: float, stains: np.ndarray
) -> None:
    pitch, rust_level = rng.uniform(0.25, 0.45), rng.choice([0.3, 1.2, 4, 4])
    sheets = rng.normal(1, 0.03, 64)
    for shape, fall in house.facets:
        cells = canvas.cells(house.frame.place(shape))
        u, v = house.frame.local(cells)
        along = v if fall in (0, np.pi) else u  # ribs run down the slope
        light = sheets[(along // 0.9).astype(int)] + 0.05 * np.sin(along * 2 * np.pi / pitch)
        if fall is not None:
            light *= 0.93 + 0.17 * np.cos(fall + house.frame.angle - sun)
        stain = stains[cells.index]
        rust = np.clip((stain - rust_level) * 0.45, 0, 0.7)[:, None]
        canvas.paint(cells, colour + (RUST - colour) * rust, light + 0.015 * stain)
        caps = canvas.cells(house.frame.place(shape.difference(shape.buffer(-0.09))))
        canvas.paint(caps, colour * 0.9 + 22, 1.0)


def tear(rng: Rng, house: House, near: Polygon, area: float) -> Polygon:
    """Strips of unequal length, as sheets come off one by one, with a ragged edge."""
    count = max(2, round(area**0.5 / 0.8))
    width = area**0.5 / count * rng.uniform(0.8, 1.3)
    strips = []
    for i in range(count):
        low, high = rng.uniform(0.3, 0.7, 2) * area / (count * width)
        left = (i - count / 2) * width
        strips.append(shapely.box(left, -low, left + width + 0.01, high))
    shape = shapely.union_all([*strips, blob(rng, 0, 0, 0.5 * area**0.5, 11, 0.3)])
    shape = affinity.rotate(shape, rng.normal(0, 4))
    return Frame(*random_point(rng, near), house.frame.angle).place(Polygon(shape.exterior))


def make_damage(rng: Rng, house: House) -> list[tuple[str, Polygon]]:
    plans = [["decking"], ["hole"], ["decking", "hole"], ["decking", "hole", "decking"]]
    plans += [["decking", "hole", "hole"]]
    roof = house.footprint.buffer(-0.25, join_style="mitre")
    damage: list[tuple[str, Polygon]] = []
    for name in plans[rng.integers(2 if house.use == "shed" else len(plans))]:
        low, high = AREAS[name]
        nested = name == "hole" and len(damage) == 1 and rng.random() < 0.5
        for _ in range(60):
            near = damage[0][1] if nested else roof
            area = rng.uniform(1.6 * low, min(high, roof.area / 3))
            shape = tear(rng, house, near, area).intersection(roof)
            kept = [(n, p.difference(shape)) for n, p in damage] if nested else damage
            clear = nested or all(shape.distance(p) > 0.6 for _, p in damage)
            if clear and all(well_formed(n, p) for n, p in [*kept, (name, shape)]):
                damage = [*kept, (name, shape)]
                break
    return damage


def well_formed(name: str, shape: BaseGeometry) -> bool:
    """One piece of the right size, nearly free of slivers too thin to see."""
    low, high = AREAS[name]
    if not (isinstance(shape, Polygon) and low <= shape.area <= high):
        return False
    return shape.buffer(-0.15).buffer(0.15).area > 0.95 * shape.area


def paint_decking(canvas: Canvas, rng: Rng, frame: Frame, shape: Polygon) -> None:
    cells = canvas.cells(shape)
    u, v = frame.local(cells)
    length, width = (2.4, 1.2) if rng.random() < 0.5 else (3.6, 0.3)  # plywood or planks
    row = (v // width).astype(int)
    u = u + row * length / 2  # staggered joints
    boards = rng.normal(1, 0.05, (16, 16))[row % 16, (u // length).astype(int) % 16]
    seams = (v % width < 0.05) | (u % length < 0.05)
    light = boards * np.where(seams, 0.76, 1) + rng.normal(0, 0.025, u.shape)
    canvas.paint(cells, WOOD + rng.normal(0, 3, 3), light * rng.uniform(0.88, 1.06))


def paint_hole(canvas: Canvas, rng: Rng, frame: Frame, shape: Polygon) -> None:
    cells = canvas.cells(shape)
    u, v = frame.local(cells)
    timber = (u % rng.uniform(0.55, 0.8) < 0.08) | (v % 1.7 < 0.05)
    colour = np.where(timber[:, None], WOOD * rng.uniform(0.42, 0.58), VOID + rng.uniform(-4, 7))
    canvas.paint(cells, colour, rng.normal(1, 0.1, u.shape))
