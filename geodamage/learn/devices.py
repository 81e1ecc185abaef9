"""Which devices to use. A machine with no GPU finds that out without loading torch."""

import platform
import re
import shutil
from functools import cache
from pathlib import Path

from geodamage.errors import require


@cache
def find_devices(asked: str) -> tuple[str, ...]:
    names = [name.strip().lower() for name in asked.split(",")]
    require(
        all(re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name) for name in names),
        f"--device must be auto, cpu, mps, cuda or a list such as cuda:0,cuda:1, not '{asked}'.",
    )
    if names == ["cpu"] or (names == ["auto"] and not _may_have_gpu()):
        return ("cpu",)
    import torch

    gpus = [
        f"cuda:{index}" for index in range(torch.cuda.device_count() * torch.cuda.is_available())
    ]
    gpus += ["mps"] * torch.backends.mps.is_available()
    if names == ["auto"]:
        return tuple(gpus or ["cpu"])
    chosen = [gpu for gpu in gpus if gpu.startswith("cuda")] if names == ["cuda"] else names
    require(
        chosen and set(chosen) <= {*gpus, "cpu"},
        f"--device {asked} is not available here. Choose from: {', '.join([*gpus, 'cpu'])}.",
    )
    return tuple(chosen)


def _may_have_gpu() -> bool:
    drivers = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvmap")
    return (
        platform.system() == "Darwin"
        or shutil.which("nvidia-smi") is not None
        or any(Path(driver).exists() for driver in drivers)
    )
