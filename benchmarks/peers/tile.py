"""Time geoai's export of image and label tiles."""

import argparse
from pathlib import Path

from common import report, stay_offline, timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("labels", type=Path, help="polygons with a 'class' field")
    parser.add_argument("outdir", type=Path)
    args = parser.parse_args()
    if any(args.outdir.glob("images/*.tif")):
        parser.error(f"{args.outdir} already holds tiles, which would be counted")
    stay_offline()
    from geoai.utils import export_geotiff_tiles

    seconds = timed(
        lambda: export_geotiff_tiles(
            str(args.image),
            str(args.outdir),
            str(args.labels),
            tile_size=512,
            stride=128,
            class_value_field="class",
            skip_empty_tiles=True,
            create_overview=False,
            # No known format, so it writes only images and masks, without a box file per tile.
            metadata_format=None,
            quiet=True,
        )
    )
    report(seconds, tiles=len(list(args.outdir.glob("images/*.tif"))))


if __name__ == "__main__":
    main()
