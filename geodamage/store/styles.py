"""Class colours, and the QGIS styles that carry them."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from xml.etree.ElementTree import Element, SubElement, tostring

Colour = tuple[int, int, int]

NAMED: dict[str, Colour] = {"decking": (255, 215, 0), "hole": (227, 26, 28), "holes": (227, 26, 28)}
OTHERS: list[Colour] = [(0, 190, 255), (255, 0, 200), (255, 127, 0), (0, 220, 110), (150, 90, 255)]
OUTCOMES: dict[str, Colour] = {"TP": (0, 200, 83), "FP": (255, 0, 200), "FN": (0, 150, 255)}


def class_colours(classes: Sequence[str]) -> dict[str, Colour]:
    others = cycle(OTHERS)
    return {name: NAMED.get(name) or next(others) for name in classes}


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
