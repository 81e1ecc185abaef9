"""`report`: a folder with a page that opens from disk."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from geodamage import defaults
from geodamage.errors import InputError, require
from geodamage.geo.blocks import thread_count
from geodamage.geo.crs import if_pixels
from geodamage.geo.features import Column
from geodamage.geo.files import PathLike, Paths, as_list, digest, stamp
from geodamage.geo.layer import ClassRule
from geodamage.geo.polygons import class_name
from geodamage.geo.raster import raster_session
from geodamage.geo.scene import Scene
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.inputs.areas import open_areas
from geodamage.pipeline.inputs.batch import claim_folder
from geodamage.pipeline.inputs.pairs import Earlier
from geodamage.pipeline.inputs.survey import Survey, SurveyFiles
from geodamage.pipeline.scoring.mistakes import accuracy_and_mistakes
from geodamage.pipeline.scoring.subjects import gather_subjects
from geodamage.progress import log
from geodamage.repair.flights import by_precedence
from geodamage.repair.rules import DUPLICATE, NOT_OBSERVED, Roles
from geodamage.repair.zones import grand_totals, population_of
from geodamage.reporting import tiles
from geodamage.reporting.canvas import Canvas
from geodamage.reporting.folder import INDEX, tiles_in, write_page
from geodamage.reporting.page_data import PageData, Pyramid
from geodamage.store.assessment import BUILDINGS, ZONES, Assessment
from geodamage.store.geopackage import unedited
from geodamage.store.provenance import Provenance, exists_error
from geodamage.store.staging import MANIFEST, free_space, read_json, write_json

MADE_BY = b'<meta name="generator" content="geodamage'


@dataclass(frozen=True)
class ReportResult:
    output: str
    status: str
    page: str


def report(
    damage: PathLike,
    output: PathLike,
    *,
    images: Paths = (),
    before: Paths = (),
    mosaic: str | None = None,
    buildings: PathLike | None = None,
    reference: PathLike | None = None,
    boundary: PathLike | None = None,
    review: PathLike | None = None,
    classes: Sequence[str] = (),
    class_field: str | None = None,
    class_map: Mapping[str, str] | None = None,
    title: str = defaults.TITLE,
    resolution: float | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> ReportResult:
    """Write totals, a map, the lists and a review. `buildings` is what `assess` wrote.

    A report holds nothing but what its inputs give, so an earlier one is replaced when they differ.
    """
    folder, page = Path(output), Path(output) / INDEX
    require(resolution is None or 0 < resolution <= 1000, "--resolution must be above 0 metres.")
    require(buildings is None or Path(buildings).exists(), f"{buildings} does not exist.")
    claim_folder(folder, "report", overwrite)
    if page.exists() and not overwrite and MADE_BY not in page.read_bytes():
        raise exists_error(page, "was not made by report")
    with raster_session(thread_count(threads)):
        files = SurveyFiles.open(damage, images, mosaic, review, classes, class_field, class_map)
        rule = ClassRule.of(class_field, class_map, classes)
        truth, areas = (
            None if reference is None else VectorSource.open(reference, rule),
            open_areas(boundary),
        )
        survey = files.read()
        scenes, missing = _scenes(survey, files.scenes)
        earlier = _earlier_scenes(survey, scenes, Earlier.open(before, len(scenes)))
        others = [str(buildings)] if buildings else []
        others += [file for each in (truth, areas) if each for file in each.files]
        settings: dict[str, object] = {"title": title, "resolution": resolution, "classes": classes}
        settings |= {"class_field": class_field, "class_map": class_map}
        named = [damage, *as_list(images), *as_list(before), buildings, reference, boundary, review]
        state = [files.stamp, stamp(*others), [scene.stamp for scene in scenes + earlier]]
        made = Provenance.of("report", page, named, settings, state)
        manifest = {"command": "report", "provenance": asdict(made)}
        if not overwrite and page.exists() and read_json(folder / MANIFEST) == manifest:
            return ReportResult(str(folder), "unchanged", str(page))

        canvas = Canvas.over(survey.coverages, survey.crs, resolution)
        data = PageData(
            title,
            canvas,
            survey.coverages,
            survey.detections,
            survey.fingerprint,
            missing,
        )
        data.assessment = None if buildings is None else _assessment(buildings, survey, damage)
        if truth:
            subjects, _ = gather_subjects(files.source, truth, areas, images, mosaic, classes)
            accuracy, data.mistakes = accuracy_and_mistakes(subjects, canvas)
            data.accuracy = asdict(accuracy)
        (folder / MANIFEST).unlink(missing_ok=True)
        data.tiles = _tiles(folder, canvas, scenes, thread_count(threads), overwrite)
        if earlier:
            data.before = _tiles(folder, canvas, earlier, thread_count(threads), overwrite)
    write_page(folder, f"files-{made.key[:12]}", data.tile_folders, data.facts(), data.content())
    write_json(folder / MANIFEST, manifest)
    return ReportResult(str(folder), "written", str(page))


def _scenes(survey: Survey, given: Sequence[Scene]) -> tuple[list[Scene], list[str]]:
    """The imagery, with the image that counts last; and the names of any that is not found."""
    by_name, scenes, missing = {scene.name: scene for scene in given}, [], []
    coverages = {each.image: each for each in by_precedence(survey.coverages)[::-1]}
    for name, each in coverages.items():
        try:
            require(name in by_name or each.sources, "Its file is not recorded.")
            assume = if_pixels(each.grid.crs)
            own = by_name.pop(name) if name in by_name else None
            scene = own or Scene.open(name, each.sources, assume=assume)
            scenes.append(scene.moved(each.shift, each.grid.crs) if any(each.shift) else scene)
        except InputError as error:
            if not by_name:
                missing.append(name)
                log.warning(f"The report has no imagery for {name}: pass it with --image. {error}")
    return [*by_name.values(), *scenes], missing


def _earlier_scenes(survey: Survey, scenes: Sequence[Scene], given: Earlier | None) -> list[Scene]:
    """The imagery for the swipe: what was given, or else what the model compared with."""
    if given:
        # A failure to pair the first image says why none has earlier imagery.
        return [*filter(None, map(given.of, scenes))] or [given.paired(s) for s in scenes[:1]]
    found = []
    for each in filter(lambda each: each.before, by_precedence(survey.coverages)[::-1]):
        try:
            found.append(Scene.open(each.image, each.before, assume=if_pixels(each.grid.crs)))
        except InputError as error:
            log.warning(f"{each.image} lacks its earlier imagery: pass it with --before. {error}")
    return found


def _assessment(path: PathLike, survey: Survey, damage: PathLike) -> Assessment:
    assessment = Assessment.open(path)
    require(
        assessment.summary["damage"] == survey.digest,
        f"{path} was assessed from other polygons than {damage} now gives, so its states would "
        "not match the map. Run assess again first, with the same --review and --class-map.",
    )
    return assessment if unedited(Path(path), BUILDINGS) else _recounted(assessment, path)


def _recounted(assessment: Assessment, path: PathLike) -> Assessment:
    """Someone has corrected the list, so its totals are taken from it as it now stands."""
    buildings, summary = assessment.layers[BUILDINGS], assessment.summary
    roles = Roles(**summary["roles"])
    require("state" in buildings.fields, f"{path} has lost its field state. Run assess again.")
    states = [class_name(value) or NOT_OBSERVED for value in buildings.fields["state"].values]
    for state in set(states) - {*roles.states, DUPLICATE}:
        raise InputError(f"{path} has the state '{state}'. The states: {', '.join(roles.states)}.")
    buildings = replace(buildings, fields=buildings.fields | {"state": Column.of(states)})
    people = population_of(buildings, summary["population"], path)
    counts, totals = grand_totals(buildings.fields, roles, people)
    if ZONES in assessment.layers:
        log.warning(
            f"The buildings of {path} were edited, so its zones are out of date and left out."
        )
    return Assessment({BUILDINGS: buildings}, summary | {"states": counts, "totals": totals})


def _tiles(
    folder: Path, canvas: Canvas, scenes: Sequence[Scene], threads: int, overwrite: bool
) -> Pyramid:
    name = "tiles-" + digest([repr(canvas), [(s.name, s.stamp, s.shift) for s in scenes]])[:12]

    def write(draft: Path) -> list[str]:
        by_tile = tiles.scenes_by_tile(canvas, scenes)
        needed = len(by_tile) * tiles.TILE**2 * tiles.BYTES_PER_PIXEL
        require(
            needed <= free_space(draft),
            f"{folder} needs up to {needed / 1e9:.3g} GB. Free some, "
            "or pass a coarser --resolution.",
        )
        rows = 3 * tiles.TILE * canvas.grid.resolution
        strips = max((s.strip_bytes(round(rows / s.grid.resolution)) for s in scenes), default=0)
        with raster_session(threads, strips):
            return tiles.write_tiles(draft, canvas, by_tile, threads)

    return Pyramid(name, tiles_in(folder / name, write, overwrite))
