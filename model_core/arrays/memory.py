"""Laying out large arrays, and giving their room back."""

import ctypes
import sys
from typing import Any

import numpy as np
import pyarrow as pa

from dseta.model_core.arrays import Array

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # as in malloc.h


def line_aligned(count: int, dtype: np.dtype[Any]) -> Array:
    """Zeros that begin where a cache line does."""
    room = np.zeros(count * dtype.itemsize + 64, np.uint8)
    return np.frombuffer(room, dtype, count, -room.ctypes.data % 64)


def reuse_memory() -> None:
    """For a batch job: glibc would give back the room of each large array at once, and fault it in for the next."""
    if sys.platform == "linux":
        for option, size in ((_MMAP_THRESHOLD, 32 << 20), (_TRIM_THRESHOLD, 256 << 20), (_TOP_PAD, 16 << 20)):
            ctypes.CDLL(None).mallopt(option, size)


def release_memory() -> None:
    """Allocators keep the room of freed arrays, which after a large job can be a gigabyte."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
