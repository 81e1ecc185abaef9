"""What runs a model on a device, loaded once in each process."""

import threading
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from geodamage.errors import require
from geodamage.store.card import ModelFile

KEPT_LOADED = 16


class Runtime(Protocol):
    """Arrays stay on the device, as numpy's or torch's; `xp` is the module that handles them."""

    xp: Any
    description: str
    streams: int  # batches that it runs at once

    def batch_size(self, window_area: int) -> int: ...
    def put(self, array: np.ndarray) -> Any: ...
    def get(self, array: Any) -> np.ndarray: ...
    def scores(self, pixels: Any) -> Any: ...


_loading = threading.Lock()


def runtime_for(
    model: ModelFile, device: str, precision: str, threads: int, size: int | None
) -> Runtime:
    with _loading:  # or each thread would load its own
        return _load(model, device, precision, threads, size)


def cpu_streams(threads: int) -> int:
    """How many windows a CPU runs at once. One window keeps only so many cores busy."""
    return max(1, threads // 4)


@lru_cache(KEPT_LOADED)
def _load(model: ModelFile, device: str, precision: str, threads: int, size: int | None) -> Runtime:
    precision = "fp32" if precision == "auto" and not model.card.half else precision
    optimised = device == "cpu" and find_spec("openvino") is not None
    require(
        precision != "int8" or (optimised and model.card.input_ranges),
        "--precision int8 needs --device cpu, OpenVINO and a model calibrated by geodamage train.",
    )
    if optimised:
        from geodamage.learn.openvino_runtime import load_openvino

        if runtime := load_openvino(model, precision, threads, size):
            return runtime
    from geodamage.learn.torch_runtime import TorchRuntime

    return TorchRuntime(model, device, precision, threads)
