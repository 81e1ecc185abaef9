"""Two hints to glibc's allocator. Elsewhere they do nothing."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def release_memory() -> None:
    """Hand back what many small objects took up, which other threads could not reuse."""
    if _glibc:
        _glibc.malloc_trim(0)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed tensors. Faulting them in afresh takes a third of a training step on a CPU."""
    if _glibc:
        _glibc.mallopt(M_MMAP_MAX, 0)
        _glibc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        if _glibc:
            _glibc.mallopt(M_MMAP_MAX, 65536)
            _glibc.mallopt(M_TRIM_THRESHOLD, 64 << 20)
        release_memory()
