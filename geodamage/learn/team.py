"""The processes that train together under torchrun. Alone, a process is a team of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed, nn

from geodamage.learn.devices import find_devices


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def agree(self, value: float) -> float:
        """The leader's value, so that all take the same turn whatever their clocks say."""
        if self.size == 1:
            return value
        shared = torch.tensor([value], dtype=torch.float64)
        distributed.broadcast(shared, 0)
        return shared.item()

    def wrap(self, module: nn.Module) -> nn.Module:
        if self.size == 1:
            return module
        # Some decoders leave encoder stages unused.
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


@contextmanager
def join_team(device: str) -> Iterator[Team]:
    devices = find_devices(device)
    own = torch.device(devices[int(os.environ.get("LOCAL_RANK", "0")) % len(devices)])
    if own.type == "cuda":
        torch.cuda.set_device(own)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Team(own)
        return
    has_nccl = own.type == "cuda" and distributed.is_nccl_available()
    distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
    try:
        yield Team(own, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
