"""Where prediction blocks run: on local threads, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from geodamage.errors import InputError
from geodamage.geo.blocks import Workers, thread_count
from geodamage.learn.devices import find_devices
from geodamage.learn.runtime import cpu_streams

CONNECT_SECONDS = 15
WORKER_WAIT_SECONDS = 300
# Enough readers to feed a GPU; more would only hold more blocks in memory.
READERS_PER_GPU = 12


@dataclass(frozen=True)
class Engine:
    workers: Workers
    images_at_once: int = 1


@contextmanager
def open_engine(scheduler: str | None, device: str, threads: int | None) -> Iterator[Engine]:
    if scheduler is None:
        devices, cores = find_devices(device), thread_count(threads)
        # One block more than the network takes at once, so that reading overlaps with it.
        count = (
            cpu_streams(cores) + 1
            if devices == ("cpu",)
            else max(len(devices) + 1, min(cores, READERS_PER_GPU * len(devices)))
        )
        yield Engine(Workers(count))
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. In the project's folder: pip install '.[cluster]'"
        ) from None
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}. Check --scheduler.") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise InputError(f"The scheduler at {scheduler} has no worker. Start some.") from None
        slots = sum(client.nthreads().values())
        yield Engine(Workers(slots, client.get_executor(pure=False)), images_at_once=min(slots, 16))
