"""Models run by torch: on GPUs, and on CPUs where OpenVINO cannot."""

import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geodamage.errors import GeodamageError, require
from geodamage.learn.model import Model
from geodamage.learn.model_file import load_model
from geodamage.learn.precision import autocast, half_type
from geodamage.progress import log
from geodamage.store.card import ModelFile

GPU_BATCH_PIXELS = 8 << 20


def load_unchanged(file: ModelFile) -> Model:
    """Load the model that a job was planned with, which a cluster's worker may not have."""
    same = ModelFile.open(file.path).sha256 == file.sha256
    require(same, f"{file.path} has changed since the job began. Run the command again.")
    return load_model(file.path)


class TorchRuntime:
    xp: Any = torch
    streams = 1

    def __init__(self, file: ModelFile, device: str, precision: str, threads: int) -> None:
        self.device = torch.device(device)
        self.model = load_unchanged(file).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.dtype = None if precision == "fp32" else half_type(self.device)
        self.description = (
            f"torch {str(self.dtype or 'float32').removeprefix('torch.')} on {device}"
        )
        self.threads = threads
        self.batch_pixels = GPU_BATCH_PIXELS if self.device.type == "cuda" else 1 << 20
        self.lock = threading.Lock()

    def batch_size(self, window_area: int) -> int:
        return max(1, self.batch_pixels // window_area)

    def put(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def get(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def scores(self, pixels: Tensor) -> Tensor:
        try:
            with self.lock, torch.no_grad(), autocast(self.device, self.dtype):
                torch.set_num_threads(self.threads)
                return self.model(pixels)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        if len(pixels) == 1:
            raise GeodamageError(
                f"One window does not fit on {self.device}. Pass a smaller --size."
            )
        self.batch_pixels = min(self.batch_pixels, pixels[..., 0].numel() // 2)
        log.info(f"Out of memory on {self.device}: halving the batch.")
        return torch.cat([self.scores(half) for half in pixels.chunk(2)])


def is_out_of_memory(error: RuntimeError) -> bool:
    # MPS raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
