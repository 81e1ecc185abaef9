"""Models run by OpenVINO on a CPU. Once a model is converted, torch is not even imported."""

import os
import queue
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from geodamage.geo.files import digest
from geodamage.learn.runtime import cpu_streams
from geodamage.progress import log
from geodamage.store.card import ModelFile
from geodamage.version import __version__

# Importing OpenVINO reports to an analytics service. With this module made unimportable, it
# takes its own do-nothing stub instead.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino as ov  # noqa: E402

CACHED_MODELS = 12


class OpenVinoRuntime:
    xp: Any = np

    def __init__(self, compiled: Any, streams: int, precision: str) -> None:
        self.description = f"OpenVINO {precision} on cpu"
        self.streams = streams
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(streams):
            self.requests.put(compiled.create_infer_request())

    def batch_size(self, window_area: int) -> int:
        return 1  # larger batches only spill the cache

    def put(self, array: np.ndarray) -> np.ndarray:
        return array

    get = put

    def scores(self, pixels: np.ndarray) -> np.ndarray:
        request = self.requests.get()
        try:
            return request.infer(np.ascontiguousarray(pixels), share_inputs=True)[0]
        finally:
            self.requests.put(request)


def load_openvino(
    file: ModelFile, precision: str, threads: int, size: int | None
) -> OpenVinoRuntime | None:
    """None if the network has a part that OpenVINO cannot run."""
    core = ov.Core()
    has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    tolerated = (file.card.int8_weight_bits or 9) <= _weight_bits()
    if precision == "int8" or (precision == "auto" and tolerated):
        precision = "int8"
    else:
        precision = "bf16" if has_bf16 and precision != "fp32" else "fp32"
    graph = _cached_graph(core, file, _weight_bits() if precision == "int8" else None, size)
    if graph is None:
        return None
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if has_bf16 and precision != "fp32" else "f32",
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": cpu_streams(threads),
        "ENABLE_CPU_PINNING": False,  # other processes may be predicting too
    }
    return OpenVinoRuntime(
        core.compile_model(graph, "CPU", settings), cpu_streams(threads), precision
    )


def _weight_bits() -> int:
    """Without VNNI, pairs of products are summed in 16 bits, which full-range weights overflow."""
    from numpy._core._multiarray_umath import __cpu_features__ as features

    return 8 if features.get("AVX512VNNI") else 7


def cache_folder() -> Path:
    return Path(os.environ.get("GEODAMAGE_CACHE") or user_cache_path("geodamage")) / "converted"


def _cached_graph(core: Any, file: ModelFile, weight_bits: int | None, size: int | None) -> Any:
    entry = cache_folder() / digest([file.sha256, weight_bits, size, ov.__version__, __version__])
    try:
        graph = core.read_model(entry / "model.xml")
    except RuntimeError:
        graph = _convert(file, weight_bits, size)
    try:
        if graph is not None:
            _keep(graph, entry)
            # The first run should use the very graph that later ones will.
            graph = core.read_model(entry / "model.xml")
    except (OSError, RuntimeError) as error:
        log.debug(f"The converted model was not cached: {error}")
    return graph


def _keep(graph: Any, entry: Path) -> None:
    if not entry.exists():
        entry.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
            ov.save_model(graph, Path(scratch, "new", "model.xml"), compress_to_fp16=False)
            Path(scratch, "new").replace(entry)
    entry.touch()
    for stale in sorted(entry.parent.iterdir(), key=os.path.getmtime)[:-CACHED_MODELS]:
        shutil.rmtree(stale)  # a killed run's scratch folder too


def _convert(file: ModelFile, weight_bits: int | None, size: int | None) -> Any:
    import torch

    from geodamage.learn.precision import quantised
    from geodamage.learn.torch_runtime import load_unchanged

    log.info(f"Converting {Path(file.path).name} for this CPU; later runs reuse the result.")
    card, model = file.card, load_unchanged(file)
    model = quantised(model, card.input_ranges, weight_bits) if weight_bits else model
    traced_side, side = size or 256, size or -1
    example = torch.zeros(1, traced_side, traced_side, card.channels, dtype=torch.uint8)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            traced = torch.jit.trace(model, example, check_trace=False)
            return ov.convert_model(
                traced, example_input=example, input=([1, side, side, card.channels], ov.Type.u8)
            )
    except Exception as error:
        log.warning(f"OpenVINO cannot run {file.path}, so the slower torch will.")
        log.debug(error)
        return None
