"""What all studies share: their folder, the split of each dataset, and training and testing."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from geodamage.errors import require
from geodamage.geo.files import PathLike, Paths, as_list, digest, name_key
from geodamage.geo.raster import raster_session
from geodamage.learn.split import Cell
from geodamage.pipeline.evaluate import TOTAL, evaluate
from geodamage.pipeline.inputs.batch import claim_folder
from geodamage.pipeline.predict import predict
from geodamage.pipeline.train import train
from geodamage.pipeline.training.options import class_names, planned_recipe, shared_resolution
from geodamage.pipeline.vectorize import vectorize
from geodamage.progress import log
from geodamage.store.card import read_card
from geodamage.store.dataset import Dataset
from geodamage.store.provenance import Provenance
from geodamage.store.staging import MANIFEST, read_json, staged, write_json
from geodamage.store.table import csv_bytes
from geodamage.studies.ground import Ground
from geodamage.studies.parts import write_dataset, write_images
from geodamage.studies.scores import MEAN, Row, score_rows

JOB, TABLE, PLOT = "study.json", "results.csv", "results.png"


@dataclass(frozen=True)
class StudyResult:
    output: str
    table: str
    plot: str
    rows: list[Row]


@dataclass(frozen=True)
class Split:
    dataset: Dataset
    classes: list[str]
    train: Ground
    val: Ground
    test: Ground


@dataclass
class Study:
    folder: Path
    job: Provenance
    splits: dict[str, Split]
    seed: int
    machine: dict[str, Any]  # the device and the threads
    overwrite: bool
    trainings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def open(
        cls, command: str, datasets: Paths, output: PathLike, settings: dict[str, Any], *,
        classes: Sequence[str], split: Sequence[float], seed: int, device: str,
        threads: int | None, overwrite: bool, shared_classes: bool = True,
    ) -> "Study":  # fmt: skip
        require(
            len(split) == 3 and all(0 < part < 1e6 for part in split),
            "--split takes three shares above 0, for training, validation and testing.",
        )
        require(seed >= 0, "--seed must not be negative.")
        folder, sets = Path(output), _named([Dataset.open(path) for path in as_list(datasets)])
        names = {
            k: _classes(classes, [*sets.values()] if shared_classes else [v])
            for k, v in sets.items()
        }
        contents = [[scene.folder for scene in each.scenes] for each in sets.values()]
        settings = settings | {"classes": names, "split": list(map(float, split)), "seed": seed}
        job = Provenance.of(
            command, folder / JOB, [s.path for s in sets.values()], settings, contents
        )
        claim_folder(folder, command, overwrite)
        for name in filter(Path.exists, (folder / JOB, folder / TABLE, folder / PLOT)):
            job.is_current(name, Provenance.parse(read_json(folder / JOB)), overwrite)
        with raster_session(threads=4):
            splits = _splits(sets, names, split, seed)
        if overwrite and (folder / JOB).exists():  # lest a stopped run leave them to pass for new
            for suffix in ("safetensors", "checkpoint"):
                for file in folder.glob(f"models/*.{suffix}"):
                    file.unlink()
        (folder / MANIFEST).unlink(missing_ok=True)
        write_json(folder / JOB, vars(job))
        return cls(folder, job, splits, seed, {"device": device, "threads": threads}, overwrite)

    def check(self, on: Sequence[str], options: Mapping[str, Any]) -> None:
        """Refuse now what a training would refuse only after the others had run."""
        sets, classes = [self.splits[name].dataset for name in on], self.splits[on[0]].classes
        bound = inspect.signature(train).bind(sets, "", classes=classes, **options, **self.machine)
        bound.apply_defaults()
        recipe = planned_recipe(bound.arguments, sets, [])
        shared_resolution(sets)
        if "init" not in options:
            from geodamage.learn.networks import traits

            traits(recipe.arch, recipe.encoder, recipe.crop or 256, recipe.pretrained)

    def train(
        self, label: str, on: Sequence[str], options: Mapping[str, Any], share: float = 1
    ) -> Path:
        """A model from the training ground of some datasets, or from a share of it."""
        log.info(f"Training {label}.")
        path = self.folder / "models" / f"{_file_name(label)}.safetensors"
        with raster_session(threads=4):
            sets = [self._training_part(name, share) for name in on]
            val = [
                self._part(name, "val", self.splits[name].val, self._cells("test")) for name in on
            ]
        # A stopped study keeps what it has trained, unless it is told to redo all.
        redo: dict[str, Any] = {"overwrite": self.overwrite, "resume": not self.overwrite}
        classes = self.splits[on[0]].classes
        train(
            sets, path, val=val, classes=classes, seed=self.seed, **options, **self.machine, **redo
        )
        self.trainings[label] = {
            "model": path.relative_to(self.folder).as_posix(),
            "trained_on": [each.relative_to(self.folder).as_posix() for each in sets],
            "validated_on": [each.relative_to(self.folder).as_posix() for each in val],
        }
        return path

    def test(self, model: Path, on: str, label: str) -> list[Row]:
        """Map a dataset's test ground as `run` would, and score it."""
        split, card = self.splits[on], read_card(model)
        with raster_session(threads=4):
            part = write_images(
                self.folder / "splits" / on / "test", split.test.cells, self._made("test")
            )
        folder, before = (
            self.folder / "tests" / _file_name(label) / on,
            [part / "before"] * card.paired,
        )
        predict(
            part / "images", folder / "predictions", models=model, before=before, max_shift=0,
            overwrite=self.overwrite, **self.machine,
        )  # fmt: skip
        # A dataset that has changed may have left other scenes' predictions here.
        files = [folder / "predictions" / image.name for image in sorted(part.glob("images/*.tif"))]
        vectorize(files, folder / "damage.gpkg", overwrite=True)
        accuracy = evaluate(
            folder / "damage.gpkg", reference=part / "labels", classes=split.classes
        )
        rows = score_rows(accuracy, split.classes, self.seed)
        xview2 = accuracy.xview2
        scores = xview2["level_f1"] | {MEAN: xview2["score"]} if xview2 else {}
        return [row | {"xview2": scores.get(row["class"])} for row in rows]

    def finish(self, rows: list[Row], plot: Callable[[list[Row]], Figure]) -> StudyResult:
        with staged(self.folder / TABLE) as draft:
            draft.write_bytes(csv_bytes(rows[0], (row.values() for row in rows)))
        with staged(self.folder / PLOT) as draft:
            plot(rows).savefig(draft, dpi=110)
        write_json(
            self.folder / MANIFEST, {"command": self.job.command, "trainings": self.trainings}
        )
        return StudyResult(
            str(self.folder), str(self.folder / TABLE), str(self.folder / PLOT), rows
        )

    def _training_part(self, name: str, share: float) -> Path:
        kind = "train" if share == 1 else f"train-{100 * share:g}"
        ground = self.splits[name].train.first(share)
        return self._part(name, kind, ground, self._cells("val") + self._cells("test"))

    def _part(self, name: str, kind: str, ground: Ground, barred: Sequence[Cell]) -> Path:
        folder, source = self.folder / "splits" / name / kind, self.splits[name].dataset
        return write_dataset(folder, source, ground.cells, barred, self._made(kind))

    def _cells(self, kind: str) -> list[Cell]:
        """Of all datasets, since two may show the same ground."""
        return [cell for split in self.splits.values() for cell in getattr(split, kind).cells]

    def _made(self, kind: str) -> Provenance:
        settings = {name: self.job.settings[name] for name in ("classes", "split", "seed")}
        return Provenance("study", self.job.inputs, settings | {"part": kind}, self.job.stamp)


def _splits(
    sets: Mapping[str, Dataset], classes: Mapping[str, list[str]], parts: Sequence[float], seed: int
) -> dict[str, Split]:
    cut = {
        name: Ground.of(each.load(each.paired), classes[name], seed).split(parts, seed)
        for name, each in sets.items()
    }
    held = [cell for _, val, test in cut.values() for cell in val.cells + test.cells]
    return {
        name: Split(sets[name], classes[name], training.clear_of(held), val, test)
        for name, (training, val, test) in cut.items()
    }


def training_seconds(model: Path) -> float:
    return read_card(model).training["seconds"]


def _named(sets: Sequence[Dataset]) -> dict[str, Dataset]:
    named = {each.path.resolve().name: each for each in sets}
    require(sets, "No dataset was given.")
    require(
        len({name_key(name).replace(" ", "-") for name in named}) == len(sets),
        "Results go by the datasets' names, and some of "
        f"{', '.join(str(s.path) for s in sets)} share one. Rename a folder.",
    )
    for each in sets:
        require(
            not any(scene.reviewed for scene in each.scenes),
            f"{each.path} holds review decisions, and a test needs fully labelled ground.",
        )
    return named


def _classes(asked: Sequence[str], sets: Sequence[Dataset]) -> list[str]:
    names = class_names(asked, sets, [])
    require(
        MEAN not in names, f"A study has rows named {MEAN}. Rename that class with --class-map."
    )
    for each in sets:
        for scene in each.scenes:
            require(scene.name != TOTAL, f"{each.path} has an image named {TOTAL}. Rename it.")
            missing = [name for name in names if name not in scene.classes]
            require(
                not missing,
                f"{scene.name} in {each.path} is not labelled for {', '.join(missing)}, so it "
                f"cannot test that. It has {', '.join(scene.classes)}: choose with --class.",
            )
    return names


def _file_name(label: str) -> str:
    """Readable, and different for labels that differ."""
    plain = re.sub(r"[^\w+=-]+", "-", label).strip("-")
    return plain if plain == label.replace(" ", "-") else f"{plain[:80]}-{digest(label)[:6]}"
