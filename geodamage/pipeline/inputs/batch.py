"""Many images in, one output each: naming, skipping, and carrying on past a bad one."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from geodamage.errors import (
    GeodamageError,
    IncompleteError,
    InputError,
    OutsideBoundaryError,
    require,
)
from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.files import PathLike, Paths, find_rasters, name_key, raster_name
from geodamage.progress import log
from geodamage.store import geotiff
from geodamage.store.parts import remove_parts
from geodamage.store.provenance import Provenance, exists_error
from geodamage.store.staging import MANIFEST, read_json, refuse_inputs, write_json
from geodamage.version import __version__

SMALL_BYTES = 16 << 20

Status = Literal["written", "unchanged", "outside", "failed", "planned"]


class Image(NamedTuple):
    name: str
    paths: list[str]


@dataclass(frozen=True)
class Outcome:
    image: str
    status: Status
    output: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class BatchResult:
    output: str
    images: list[Outcome]

    @property
    def files(self) -> list[str]:
        return [outcome.output for outcome in self.images if outcome.output]


def find_images(images: Paths, mosaic: str | None = None) -> list[Image]:
    paths = find_rasters(images)
    if mosaic is not None:
        require(mosaic and Path(mosaic).name == mosaic, "--mosaic takes a name, not a path.")
        return [Image(mosaic, paths)]
    found: dict[str, Image] = {}
    for path in paths:
        name = raster_name(path)
        first = found.setdefault(name_key(name), Image(name, [path]))
        require(
            first.paths == [path],
            f"{first.paths[0]} and {path} share the name {name}, so one's results would replace "
            "the other's. Rename one.",
        )
    return list(found.values())


def are_small(images: Sequence[Image]) -> bool:
    """Whether they have too few blocks to keep the cores busy. A VRT's size says nothing."""
    files = (Path(path) for image in images for path in image.paths)
    return all(
        file.is_file() and file.stat().st_size < SMALL_BYTES and file.suffix.lower() != ".vrt"
        for file in files
    )


def share_cores(images: Sequence[Image], threads: int | None) -> tuple[Workers, int]:
    """Workers for the images, and the threads for each."""
    cores = thread_count(threads)
    side_by_side = len(images) >= 4 * cores and are_small(images)
    return (Workers(cores), 1) if side_by_side else (Workers(1), cores)


def each_image(
    images: Sequence[Image], work: Callable[[Image], Outcome], workers: Workers | None = None
) -> list[Outcome]:
    def attempt(image: Image) -> Outcome:
        try:
            return work(image)
        except OutsideBoundaryError as error:
            return Outcome(image.name, "outside", error=str(error))
        except Exception as error:
            if len(images) == 1 or isinstance(error, CancelledError):
                raise
            text = str(error) if isinstance(error, GeodamageError) else repr(error)
            log.error(f"{image.name}: {text}", exc_info=log.isEnabledFor(logging.DEBUG))
            return Outcome(image.name, "failed", error=text)

    outcomes = list((workers.map if workers else map)(attempt, images))
    if all(outcome.status == "outside" for outcome in outcomes):
        raise InputError(outcomes[0].error)
    for outcome in outcomes:
        if outcome.status == "outside":
            log.warning(f"{outcome.image} was left out. {outcome.error}")
    return outcomes


def require_success(outcomes: Sequence[Outcome], result: object) -> None:
    if failed := [outcome.image for outcome in outcomes if outcome.status == "failed"]:
        raise IncompleteError(
            f"{len(failed)} of {len(outcomes)} images failed: {', '.join(failed)}.", result
        )


@dataclass(frozen=True)
class Destination:
    """A .tif file, or a folder with a file for each image and a manifest."""

    path: Path
    command: str
    overwrite: bool

    @classmethod
    def open(
        cls, output: PathLike, command: str, images: Sequence[Image], overwrite: bool
    ) -> "Destination":
        found = cls(Path(output), command, overwrite)
        if found.is_file:
            require(
                len(images) == 1,
                f"{output} is one file, but there are {len(images)} images. "
                "Give a folder, or join them with --mosaic NAME.",
            )
        else:
            claim_folder(found.path, command, overwrite)
        refuse_inputs(map(found.path_for, images), [path for each in images for path in each.paths])
        return found

    @property
    def is_file(self) -> bool:
        return self.path.suffix.lower() in (".tif", ".tiff")

    def path_for(self, image: Image) -> Path:
        return self.path if self.is_file else self.path / f"{image.name}.tif"

    def produce(self, image: Image, provenance: Provenance, write: Callable[[], None]) -> Outcome:
        path = self.path_for(image)
        if geotiff.is_current(path, provenance, self.overwrite):
            remove_parts(path)  # of a run that was killed just as it finished
            return Outcome(image.name, "unchanged", str(path))
        self._begin_change()
        try:
            write()
        except OutsideBoundaryError:
            if not self.is_file:  # a later step would take the old file for part of this result
                path.unlink(missing_ok=True)
            raise
        return Outcome(image.name, "written", str(path))

    def _begin_change(self) -> None:
        """From here on the folder is no longer what its manifest says."""
        if not self.is_file:
            (self.path / MANIFEST).unlink(missing_ok=True)

    def finish(self, outcomes: list[Outcome]) -> BatchResult:
        result = BatchResult(str(self.path), outcomes)
        if any(outcome.status == "failed" for outcome in outcomes):
            self._begin_change()
        require_success(outcomes, result)
        if not self.is_file:
            write_manifest(self.path, self.command, outcomes)
        return result


def claim_folder(folder: Path, command: str, overwrite: bool) -> None:
    require(not folder.is_file(), f"{folder} is a file, and {command} writes a folder here.")
    manifest = folder / MANIFEST
    if manifest.exists() and not overwrite and read_json(manifest).get("command") != command:
        raise exists_error(manifest, f"was not made by {command}")


def write_manifest(folder: Path, command: str, outcomes: Sequence[Outcome]) -> None:
    images = [
        asdict(outcome)
        | {"output": outcome.output and Path(outcome.output).relative_to(folder).as_posix()}
        for outcome in outcomes
    ]
    write_json(folder / MANIFEST, {"command": command, "version": __version__, "images": images})
