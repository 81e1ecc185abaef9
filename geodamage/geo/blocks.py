"""The one scheduler: a pure function mapped over blocks, in order, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from geodamage.errors import require

Block = TypeVar("Block")
Result = TypeVar("Result")


def thread_count(threads: int | None = None) -> int:
    require(threads is None or threads > 0, "--threads must be at least 1.")
    if hasattr(os, "sched_getaffinity"):
        return threads or len(os.sched_getaffinity(0))
    return threads or os.cpu_count() or 1


@dataclass(frozen=True)
class Workers:
    """Local threads, or the workers behind any executor, such as a Dask cluster's."""

    count: int
    executor: Executor | None = None

    def map(
        self, function: Callable[[Block], Result], blocks: Iterable[Block]
    ) -> Generator[Result, None, None]:
        if self.count == 1 and self.executor is None:  # a new thread must set up GDAL and PROJ anew
            yield from map(function, blocks)
            return
        executor = self.executor or ThreadPoolExecutor(self.count)
        running: deque[Future[Result]] = deque()
        try:
            for block in blocks:
                running.append(executor.submit(function, block))
                while running and (len(running) > 2 * self.count or running[0].done()):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()
            if self.executor is None:
                executor.shutdown()
