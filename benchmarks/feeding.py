"""Whether loading and augmenting keep up with the device."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import geodamage
from benchmarks.commands import Row
from benchmarks.inputs import Inputs


def feeding(inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    from geodamage.geo.memory import reusing_memory
    from geodamage.geo.raster import raster_session
    from geodamage.learn.losses import Objective
    from geodamage.learn.model_file import load_model
    from geodamage.learn.recipe import Recipe
    from geodamage.learn.sampling import Crops, batches, free_tiles
    from geodamage.learn.team import join_team
    from geodamage.learn.trainer import Trainer
    from geodamage.learn.training import CPU, GPU, loader_count
    from geodamage.store.dataset import Dataset

    geodamage.tile(inputs.image((5, 5)), out / "fed", labels=inputs.labels((5, 5)), overwrite=True)
    scenes, network = Dataset.open(out / "fed").load(), load_model(model).train()
    network.card = replace(network.card, classes=scenes[0].record.classes)
    with raster_session(8), join_team("auto") as team, reusing_memory():
        on_gpu = team.device.type == "cuda"
        budget, steps = (GPU, 200) if on_gpu else (CPU, 20)
        crops = Crops(scenes, free_tiles(scenes), network.card, budget.crop, Recipe())
        trainer = Trainer(Objective(network), team, budget.batch_size, Recipe())
        stream = batches(crops, budget.batch_size, 0, 0, 1, loader_count(team), on_gpu)
        resident = repeat([each.to(team.device) for each in next(stream)])
        for label, source in (("already on the device", resident), ("from the dataset", stream)):
            for count in (steps // 4, steps):  # the first round warms up
                began = time.perf_counter()
                [trainer.step(*next(source), 1.0) for _ in range(count)][-1].item()
            rate = steps * budget.batch_size / (time.perf_counter() - began)
            yield {"crops": f"{budget.crop} px, {label}", "per second": rate}
        large, began = (
            Crops(scenes, crops.tiles, network.card, GPU.crop, Recipe()),
            time.perf_counter(),
        )
        made = sum(1 for _ in map(large.__getitem__, range(200)))
        yield {
            "crops": f"{GPU.crop} px, loading alone on one core",
            "per second": made / (time.perf_counter() - began),
        }
