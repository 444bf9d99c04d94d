"""Passes a `Served` between a worker's own processes, with each array kept once, in memory that they all map.

Each array gets an anonymous file. That takes no room in /dev/shm, and the kernel frees it with its last mapping.
"""

import io
import mmap
import os
import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, cast

import numpy as np
import polars as pl
import pyarrow as pa
import torch

from dseta.model_core.arrays import Array
from dseta.model_core.roads.network import Network
from dseta.serving.predictor import Served


@dataclass(frozen=True)
class Parcel:
    pickled: bytes
    buffers: list[int]  # the block behind each of its buffers
    files: dict[int, tuple[str, int]]  # the path and size of each block that the parcel before did not have


class Importer:
    """Must be given every parcel, in order: each builds on the blocks and the network of the one before."""

    def __init__(self) -> None:
        self._blocks: dict[int, Array] = {}
        self._network: Network | None = None

    def open(self, parcel: Parcel, network: Network | None = None) -> Served:
        """If the parcel brings a network, its arrays go into `network`, or else into a new one."""
        known = self._blocks | {number: _mapped(*file) for number, file in parcel.files.items()}
        self._blocks = {number: known[number] for number in parcel.buffers}
        unpickler = _Unpickler(io.BytesIO(parcel.pickled), buffers=[known[number] for number in parcel.buffers])
        if parts := unpickler.load():
            self._network = network or Network.__new__(Network)
            vars(self._network).update(parts)
        unpickler.network = self._network
        served: Served = unpickler.load()
        return served


class Exporter(Importer):
    """It opens its own parcels too, so that it keeps no second copy and its journals grow where all can read them."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers = count()

    @contextmanager
    def packed(self, served: Served) -> Iterator[Parcel]:
        """The parcel can be opened during the block."""
        numbers = {_place(block): number for number, block in self._blocks.items()}
        views: list[pickle.PickleBuffer] = []
        pickler = _Pickler(pickled := io.BytesIO(), 5, buffer_callback=views.append)
        network = served.snapshot.network
        pickler.dump(None if network is self._network else dict(vars(network)))  # what is cached on it comes along
        pickler.dump(served)
        parcel = Parcel(pickled.getvalue(), [], {})
        with ExitStack() as files:
            for view in views:
                data = np.frombuffer(view.raw(), np.uint8)
                if (place := _place(data)) not in numbers:
                    numbers[place] = next(self._numbers)
                    file = files.enter_context(os.fdopen(os.memfd_create("dseta-array"), "wb"))
                    file.write(data.data)
                    file.flush()
                    parcel.files[numbers[place]] = f"/proc/{os.getpid()}/fd/{file.fileno()}", len(data)
                parcel.buffers.append(numbers[place])
            yield parcel


class _Pickler(pickle.Pickler):
    """Tensors and frames would pickle their bytes; as numpy and Arrow, they hand over their buffers."""

    def persistent_id(self, value: object) -> str | None:
        return "network" if isinstance(value, Network) else None

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, torch.nn.Parameter):
            return torch.nn.Parameter, (value.data, value.requires_grad)
        if isinstance(value, torch.Tensor):
            return torch.from_numpy, (value.numpy(),)
        if isinstance(value, pl.DataFrame):
            return _frame, (pickle.PickleBuffer(value.write_ipc_stream(None).getbuffer()),)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    network: Network | None = None

    def persistent_load(self, _: str) -> Network | None:
        return self.network


def _frame(stream: Array) -> pl.DataFrame:
    """Polars' own reader would copy it."""
    return cast(pl.DataFrame, pl.from_arrow(pa.ipc.open_stream(pa.py_buffer(stream)).read_all(), rechunk=False))


def _place(data: Array) -> tuple[int, int]:
    return data.ctypes.data, len(data)


def _mapped(path: str, size: int) -> Array:
    if not size:
        return np.empty(0, np.uint8)
    # Unlike `mmap`, this holds no descriptor, which connections need.
    block = torch.from_file(path, shared=True, size=size, dtype=torch.uint8).numpy()
    block[:: mmap.PAGESIZE].max()  # takes the page faults here, and not during requests
    return block
