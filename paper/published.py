"""The five models of Kucharczyk, Nesbit and Hugenholtz (2025), and the counts of their Table 5."""

from typing import NamedTuple

ORIGINAL = ("Dominica", "SintMaarten")
EXPANDED = (*ORIGINAL, "TheBahamas", "USVI")
# Longitude and latitude, by which a test image is given its row of the table.
LOCATIONS = {
    "Dominica": (-61.4, 15.4),
    "Sint Maarten": (-63.1, 18.0),
    "The Bahamas": (-77.5, 26.5),
    "US Virgin Islands": (-64.8, 18.0),
}

Counts = tuple[int, int, int]  # TP, FP and FN


class Run(NamedTuple):
    places: tuple[str, ...]
    labels: str
    counts: dict[str, list[Counts]]  # for each class, in the order of LOCATIONS

    @property
    def name(self) -> str:
        return "_".join([*self.places, self.labels])


# fmt: off
RUNS = [
    Run(ORIGINAL, "RoofDecking_RoofHole", {
        "decking": [(66294, 12193, 230359), (855103, 38235, 278025),
                    (564192, 78497, 411281), (1058496, 7776, 815891)],
        "hole": [(1041515, 108519, 450443), (505705, 18870, 754798),
                 (269750, 15502, 521534), (117067, 44235, 490941)],
    }),
    Run(ORIGINAL, "RoofDecking", {
        "decking": [(166142, 67685, 130511), (886534, 91195, 246594),
                    (758005, 108036, 217468), (1294140, 201386, 580247)],
    }),
    Run(ORIGINAL, "RoofHole", {
        "hole": [(1040745, 140252, 451213), (566164, 51416, 694339),
                 (291143, 20816, 500141), (272613, 21905, 335395)],
    }),
    Run(EXPANDED, "RoofDecking", {
        "decking": [(180446, 41560, 116207), (931631, 95651, 201497),
                    (775782, 67011, 199691), (1665817, 71897, 208570)],
    }),
    Run(EXPANDED, "RoofHole", {
        "hole": [(1302837, 208708, 189121), (1000810, 297466, 259693),
                 (536016, 56196, 255268), (516733, 361370, 91275)],
    }),
]
# fmt: on
