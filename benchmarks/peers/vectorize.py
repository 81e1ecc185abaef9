"""Time geoai's conversion of a 0/1 mask to polygons."""

import argparse
from pathlib import Path

from common import report, stay_offline, timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mask", type=Path)
    parser.add_argument("out", type=Path, help="GeoPackage to write")
    args = parser.parse_args()
    stay_offline()
    import pyogrio  # noqa: F401  (GeoPandas would import it on the clock)
    from geoai.utils import raster_to_vector

    seconds = timed(
        lambda: raster_to_vector(
            str(args.mask),
            str(args.out),
            min_area=0,
            simplify_tolerance=None,
            # Naming the class keeps the mask in 8 bits and leaves out a nodata value of 255.
            class_values=[1],
        )
    )
    report(seconds)


if __name__ == "__main__":
    main()
