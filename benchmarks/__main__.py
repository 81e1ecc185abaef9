"""Run the benchmarks, and print their tables as Markdown."""

import argparse
import platform
import shutil
import subprocess
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from benchmarks import commands, deciding, feeding, networks, rivals, tour
from benchmarks.inputs import Inputs
from geodamage.geo.blocks import thread_count

OWN = {
    each.__name__: each
    for each in (
        commands.speed,
        commands.run,
        commands.survey,
        commands.training,
        commands.memory,
        commands.noise,
        feeding.feeding,
        networks.networks,
        networks.imported,
        deciding.assess,
        deciding.report,
    )
}
PEERS = {
    each.__name__: each for each in (rivals.prepare, rivals.tile, rivals.vectorize, rivals.predict)
}


def print_table(rows: Iterable[commands.Row]) -> None:
    for number, row in enumerate(rows):
        if not number:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        cells = (
            f"{value:.3g}" if isinstance(value, float) and value < 999 else str(value)
            for value in row.values()
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"any of {', '.join(OWN | PEERS)}; all by default"
    )
    parser.add_argument(
        "--image",
        type=Path,
        default="sample_data/train/images/village_a.tif",
        help="an orthomosaic to repeat",
    )
    parser.add_argument(
        "--labels", type=Path, default="sample_data/train/buildings.gpkg", help="outlines on it"
    )
    parser.add_argument(
        "--model", type=Path, help="roofs, or a one-class U-Net on resnet34; else one is trained"
    )
    parser.add_argument("--work", type=Path, default="build/bench", help="needs 25 GB")
    parser.add_argument(
        "--peers", type=Path, default="build/peers", help="installed here if missing"
    )
    parser.add_argument(
        "--xbd",
        type=Path,
        help="a split of xBD: time every command on it, with a --model for pairs",
    )
    args = parser.parse_args()
    if args.xbd:
        shutil.rmtree(args.work / "tour", ignore_errors=True)
        print_table(tour.tour(args.xbd, args.model, args.work / "tour"))
        return
    if unknown := set(args.suites) - set(OWN | PEERS):
        parser.error(f"no such suite: {', '.join(unknown)}")

    inputs, out = Inputs(args.image, args.labels, args.work / args.image.stem), args.work / "out"
    model = args.model or inputs.model("resnet34", arch="unet", encoder="resnet34", max_minutes=3)
    suites = OWN | {name: partial(suite, rivals.Peers(args.peers)) for name, suite in PEERS.items()}
    print(f"{platform.platform()}, {thread_count()} cores, {args.image.name}")
    for name in args.suites or suites:
        if name in PEERS and not (args.peers / "bin/python").exists():
            subprocess.run([rivals.SCRIPTS / "install.sh", args.peers], check=True)
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir(parents=True)
        print(f"\n## {name}\n")
        print_table(suites[name](inputs, model, out))


if __name__ == "__main__":
    main()
