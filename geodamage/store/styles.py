"""Class colours, and the QGIS styles that carry them."""

from collections.abc import Collection, Mapping, Sequence
from itertools import cycle, pairwise
from xml.etree.ElementTree import Element, SubElement, tostring

Colour = tuple[int, int, int]

NAMED: dict[str, Colour] = {"decking": (255, 215, 0), "hole": (227, 26, 28), "holes": (227, 26, 28)}
OTHERS: list[Colour] = [(0, 190, 255), (255, 0, 200), (255, 127, 0), (0, 220, 110), (150, 90, 255)]
OUTCOMES: dict[str, Colour] = {"TP": (0, 200, 83), "FP": (255, 0, 200), "FN": (0, 150, 255)}
# From no damage to destroyed: it darkens throughout, and has no red against green.
RAMP: list[Colour] = [(120, 200, 225), (254, 217, 80), (253, 141, 60), (227, 26, 28), (110, 0, 90)]
UNJUDGED: dict[str, Colour] = {
    "no building found": (150, 120, 80),
    "not observed": (135, 135, 135),
    "duplicate": (225, 225, 225),
}
GRADES = {"no-damage": 0, "standing": 0, "minor-damage": 1, "major-damage": 3, "destroyed": 4}
TARP: Colour = (20, 80, 255)
NAMED |= {"tarp": TARP, "tarps": TARP}
NAMED |= {name: RAMP[place] for name, place in GRADES.items()}
DENSITY_BREAKS = (0, 5, 15, 30, 60, 100)


def class_colours(classes: Sequence[str]) -> dict[str, Colour]:
    others = cycle(OTHERS)
    return {name: NAMED.get(name) or next(others) for name in classes}


def state_colours(states: Collection[str]) -> dict[str, Colour]:
    """`states` run from the worst. Grades of the user's own are spread over the ramp."""
    levels = [state for state in states if state not in (*UNJUDGED, "tarped")][::-1]
    places = (round(4 * index / max(1, len(levels) - 1)) for index in range(len(levels)))
    colours = {name: RAMP[GRADES.get(name, at)] for name, at in zip(levels, places, strict=True)}
    colours |= UNJUDGED | {"tarped": TARP}
    return {state: colours[state] for state in (*states, "duplicate")}


def density_style(field: str) -> str:
    root = Element("qgis", version="3.28.0", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="graduatedSymbol", attr=field)
    ranges, symbols = SubElement(renderer, "ranges"), SubElement(renderer, "symbols")
    for index, (low, high) in enumerate(pairwise(DENSITY_BREAKS)):
        limits = {"lower": str(low), "upper": str(high), "label": f"{low}-{high}%"}
        SubElement(ranges, "range", limits, symbol=str(index), render="true")
        _fill(symbols, index, RAMP[index], opacity=120)
    return tostring(root, encoding="unicode")


def categorised_style(field: str, colours: Mapping[str, Colour], opacity: int = 140) -> str:
    root = Element("qgis", version="3.28.0", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr=field)
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for index, (value, colour) in enumerate(colours.items()):
        SubElement(
            categories, "category", value=value, label=value, symbol=str(index), render="true"
        )
        _fill(symbols, index, colour, opacity)
    return tostring(root, encoding="unicode")


def outline_style() -> str:
    root = Element("qgis", version="3.28.0", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="singleSymbol")
    _fill(SubElement(renderer, "symbols"), 0, (90, 90, 90), opacity=0)
    return tostring(root, encoding="unicode")


def _fill(symbols: Element, index: int, colour: Colour, opacity: int) -> None:
    symbol = SubElement(symbols, "symbol", type="fill", name=str(index), alpha="1")
    layer = SubElement(symbol, "layer", {"class": "SimpleFill", "enabled": "1"})
    options = SubElement(layer, "Option", type="Map")
    rgb = ",".join(map(str, colour))
    settings = {"color": f"{rgb},{opacity}", "outline_color": f"{rgb},255", "outline_width": "0.3"}
    for name, value in settings.items():
        SubElement(options, "Option", type="QString", name=name, value=value)
