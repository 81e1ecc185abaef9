"""Finding a trained ArcGIS model's definition and weights, however it was handed over."""

import zipfile
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from geodamage.errors import require
from geodamage.formats.archive import copy_out, names_in, open_archive
from geodamage.formats.emd import Definition
from geodamage.limits import MAX_DEFINITION_BYTES

FORMS = "a .dlpk, an .emd with its .pth, or a zip or folder that holds either"


def unpack(source: Path, scratch: Path) -> tuple[Definition, Path]:
    """The definition, and a file with the weights. Any Python in the package is left unread."""
    require(source.exists(), f"{source} does not exist.")
    if source.is_dir():
        # Unzipping may add a folder of the zip's own name.
        patterns = (f"{depth}[!.]*{end}" for depth in ("", "*/") for end in (".dlpk", ".emd"))
        found = next(filter(None, (sorted(source.glob(each)) for each in patterns)), [])
        return unpack(Path(_only(list(map(str, found)), source)), scratch)
    if source.suffix.lower() == ".pth":
        require(source.with_suffix(".emd").exists(), f"{source} needs its .emd beside it.")
        return unpack(source.with_suffix(".emd"), scratch)
    if source.suffix.lower() != ".emd":
        return _from_archive(source, source, scratch, may_nest=True)
    with source.open("rb") as file:
        definition = _definition(file, source)
    weights = source.with_name(_weights_name(definition, source.stem))
    if not weights.exists() and source.with_suffix(".dlpk").exists():
        return unpack(source.with_suffix(".dlpk"), scratch)
    require(weights.is_file(), f"{source} needs its weights, {weights.name}, beside it.")
    return definition, _checked(weights, weights)


def _from_archive(
    path: Path, name: object, scratch: Path, may_nest: bool
) -> tuple[Definition, Path]:
    with open_archive(path, name) as archive:
        if may_nest and (packages := names_in(archive, ".dlpk")):
            inner = copy_out(archive, _only(packages, name), scratch / "package")
            return _from_archive(inner, f"{packages[0]} in {name}", scratch, may_nest=False)
        member = PurePosixPath(_only(names_in(archive, ".emd"), name))
        with archive.open(str(member)) as file:
            definition = _definition(file, name)
        wanted = _weights_name(definition, PureWindowsPath(member).stem)
        found = [each for each in names_in(archive, ".pth") if PureWindowsPath(each).name == wanted]
        require(len(found) == 1, f"{name} does not hold its weights, {wanted}.")
        return definition, _checked(copy_out(archive, found[0], scratch / "weights"), name)


def _definition(file: IO[bytes], name: object) -> Definition:
    definition = Definition.parse(file.read(MAX_DEFINITION_BYTES + 1), name)
    definition.require_mask2former()
    return definition


def _weights_name(definition: Definition, stem: str) -> str:
    """Only the name counts: the path may be that of the machine that trained it."""
    return PureWindowsPath(str(definition.fields.get("ModelFile") or "")).name or f"{stem}.pth"


def _checked(weights: Path, name: object) -> Path:
    """torch's own files are zips too."""
    if zipfile.is_zipfile(weights):
        with open_archive(weights, name):
            pass
    return weights


def _only(names: list[str], holder: object) -> str:
    require(names, f"{holder} holds no model. Give {FORMS}.")
    require(len(names) == 1, f"{holder} holds several models: {', '.join(names[:9])}. Give one.")
    return names[0]
