"""Where prediction blocks run: on local threads, or on a Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from geodamage.errors import InputError
from geodamage.geo.blocks import Workers, thread_count
from geodamage.learn.blending import BlockTask, predict_block, predict_block_remotely
from geodamage.learn.devices import find_devices
from geodamage.learn.runtime import cpu_streams

CONNECT_SECONDS = 15
WORKER_WAIT_SECONDS = 300
# Enough readers to feed a GPU; more would only hold more blocks in memory.
READERS_PER_GPU = 12
# A cluster may still be growing, and a finished block takes little memory.
MIN_CLUSTER_SLOTS = 32
MAX_IMAGES_AT_ONCE = 16


@dataclass(frozen=True)
class Engine:
    predict: Callable[[BlockTask], bytes]
    blocks: Workers
    images: Workers  # for several at once, lest small images leave workers idle


@contextmanager
def open_engine(
    scheduler: str | None, device: str, threads: int | None, small: bool
) -> Iterator[Engine]:
    # The blocks' executor closes first, so that on Ctrl-C the images' threads end at once.
    with _pool(MAX_IMAGES_AT_ONCE) as images, ExitStack() as stack:
        if scheduler is not None:
            client = stack.enter_context(_connect(scheduler))
            slots = max(MIN_CLUSTER_SLOTS, sum(client.nthreads().values()))
            blocks = Workers(slots, client.get_executor(pure=False))
            yield Engine(predict_block_remotely, blocks, images)
        elif (devices := find_devices(device)) == ("cpu",):
            # One block more than the network takes at once, so that reading overlaps with it.
            count = cpu_streams(thread_count(threads)) + 1
            at_once = replace(images, count=count // 2) if small else Workers(1)
            yield Engine(predict_block, stack.enter_context(_pool(count)), at_once)
        else:
            readers = min(thread_count(threads), READERS_PER_GPU * len(devices))
            blocks = stack.enter_context(_pool(max(len(devices) + 1, readers)))
            yield Engine(predict_block, blocks, images)


@contextmanager
def _pool(count: int) -> Iterator[Workers]:
    executor = ThreadPoolExecutor(count)
    try:
        yield Workers(count, executor)
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def _connect(scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Run: pip install 'geodamage[cluster]'") from None
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}. Check --scheduler.") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise InputError(f"The scheduler at {scheduler} has no worker. Start some.") from None
        yield client
