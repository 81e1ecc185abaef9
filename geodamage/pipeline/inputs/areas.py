"""Optional polygon inputs. The vector libraries are slow to import, so they load only if used."""

from typing import TYPE_CHECKING

from geodamage.geo.files import PathLike
from geodamage.geo.scene import Scene

if TYPE_CHECKING:
    from geodamage.geo.vectors import VectorSource
    from geodamage.pipeline.tiling.reviewed import ReviewedLabels
    from geodamage.pipeline.tiling.teacher import Teacher


def open_areas(source: PathLike | None) -> "VectorSource | None":
    if source is None:
        return None
    from geodamage.geo.vectors import VectorSource

    return VectorSource.open(source)


def clip(scene: Scene, boundary: "VectorSource | None") -> Scene:
    return scene.clipped(boundary.for_image(scene.name, scene.grid) if boundary else None)


def stamps(scene: Scene, *sources: "VectorSource | ReviewedLabels | Teacher | None") -> list[str]:
    return [scene.stamp, *(source.stamp_for(scene.name) for source in sources if source)]
