"""Laying out large arrays, and giving their room back."""

import ctypes
import sys
from typing import Any

import numpy as np
import pyarrow as pa

from dseta.model_core.arrays import Array


def line_aligned(count: int, dtype: np.dtype[Any]) -> Array:
    """Zeros that begin where a cache line does."""
    room = np.zeros(count * dtype.itemsize + 64, np.uint8)
    return np.frombuffer(room, dtype, count, -room.ctypes.data % 64)


def release_memory() -> None:
    """Allocators keep the room of freed arrays, which after a large job can be a gigabyte."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
