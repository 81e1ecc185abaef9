"""Finding the parts of the download, whether or not they have been unzipped."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

from geodamage.errors import InputError, require
from geodamage.formats.archive import stays_inside
from geodamage.store.staging import staged


@dataclass(frozen=True)
class Download:
    folder: Path
    unpacked: Path

    def part(self, name: str) -> Path:
        """A folder of that name, or else its zip."""
        for path in (self.folder / name, self.folder / f"{name}.zip"):
            if path.exists():
                return path
        raise InputError(
            f"{self.folder} lacks {name}.zip. Get it from doi:10.5281/zenodo.20581719."
        )

    def opened(self, name: str) -> Path:
        if (path := self.part(name)).is_dir():
            return path
        if not (self.unpacked / name).exists():
            with zipfile.ZipFile(path) as archive, staged(self.unpacked / name) as draft:
                require(all(map(stays_inside, archive.namelist())), f"{path} is unsafe to unpack.")
                archive.extractall(draft)
        return self.unpacked / name

    def polygons(self, name: str) -> Path:
        found = sorted(self.opened("Polygons").rglob(f"{name}.gdb"))
        require(found, f"Polygons.zip lacks {name}.gdb.")
        return found[0]

    def images(self, name: str) -> list[Path]:
        files = sorted(self.opened(f"Downloaded_{name}").rglob("[!.]*"))
        found = [file for file in files if file.suffix.lower() in (".tif", ".tiff", ".jp2", ".img")]
        require(found, f"Downloaded_{name}.zip holds no image.")
        return found
