"""`predict --adapt`: the models that a run uses in place of the given ones."""

import shutil
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from geodamage.errors import InputError, require
from geodamage.geo.files import digest
from geodamage.geo.scene import Scene
from geodamage.learn.blending import Pass
from geodamage.learn.devices import find_devices
from geodamage.pipeline.inputs.batch import Image
from geodamage.progress import log
from geodamage.store.card import ModelFile
from geodamage.store.staging import beside


class Adaptation:
    """One set of statistics from all the images, since one image may show a single kind of ground.

    The adapted models are files, so that every runtime and worker takes them like any other, and a
    killed run carries on with the very same ones.
    """

    def __init__(
        self,
        images: Sequence[Image],
        open_scene: Callable[[Image], Scene],
        output: Path,
        passes: Sequence[Pass],
    ) -> None:
        for each in passes:  # the card tells, before any image is read
            require(
                each.model.card.layout.get("norm") != "group",
                f"{each.model.path} has no BatchNorm layer, so --adapt can do nothing for it.",
            )
        self.scenes, self.folder = [], beside(output.absolute(), "adapted")
        self.lock = threading.Lock()
        self.passes: tuple[Pass, ...] = ()
        for image in images:
            try:
                self.scenes.append(open_scene(image))
            except InputError:  # its own turn reports it
                continue
        self.stamp = digest([(scene.stamp, repr(scene.grid)) for scene in self.scenes])

    def of(self, passes: tuple[Pass, ...], device: str) -> tuple[Pass, ...]:
        with self.lock:
            self.passes = self.passes or tuple(self._adapted(each, device) for each in passes)
        return self.passes

    def _adapted(self, each: Pass, device: str) -> Pass:
        name, key = Path(each.model.path).name, digest([each.model.sha256, self.stamp])
        if not (path := self.folder / key / name).exists():
            from geodamage.learn.adapting import adapt_model

            log.info(f"Adapting {name} to {len(self.scenes)} images.")
            adapt_model(each.model, self.scenes, find_devices(device)[0], path)
        return replace(each, model=ModelFile.open(path))

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
