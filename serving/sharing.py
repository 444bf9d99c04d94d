"""Passes a `Served` between a worker's own processes, with each array kept once, in memory that they all map.

Each array gets a file without a name, whose descriptor goes through a pipe. The kernel frees it with its last mapping.
"""

import ctypes
import io
import mmap
import os
import pickle
from collections.abc import Sequence
from itertools import count
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from tempfile import TemporaryFile
from typing import IO, Any, cast

import numpy as np
import polars as pl
import pyarrow as pa

from dseta.model_core.arrays import Array
from dseta.model_core.roads.network import Network
from dseta.serving.predictor import Served


class Importer:
    """Must receive every version, in order: each builds on the blocks and the network of the one before."""

    def __init__(self) -> None:
        self._blocks: dict[int, Array] = {}
        self._network: Network | None = None

    def receive(self, pipe: Connection) -> Served:
        while isinstance(message := pipe.recv(), int):  # the number of a new block
            with os.fdopen(recv_handle(pipe), "rb") as file:
                pipe.send("received")
                self._blocks[message] = _mapped(file.fileno())
        return self._load(*message)

    def _load(self, pickled: bytes, buffers: list[int], network: Network | None = None) -> Served:
        """If the pickle brings a network, its arrays go into `network`, or else into a new one."""
        self._blocks = {number: self._blocks[number] for number in buffers}
        unpickler = _Unpickler(io.BytesIO(pickled), buffers=[self._blocks[number] for number in buffers])
        if parts := unpickler.load():
            self._network = network or Network.__new__(Network)
            vars(self._network).update(parts)
        unpickler.network = self._network
        served: Served = unpickler.load()
        return served


class Exporter(Importer):
    def __init__(self) -> None:
        super().__init__()
        self._numbers = count()

    def send(self, served: Served, pipes: Sequence[Connection]) -> Served:
        """Gives it back in shared memory, so that there is no second copy and its journals grow where all read them."""
        numbers = {_place(block): number for number, block in self._blocks.items()}
        views: list[pickle.PickleBuffer] = []
        pickler = _Pickler(pickled := io.BytesIO(), 5, buffer_callback=views.append)
        network = served.snapshot.network
        pickler.dump(None if network is self._network else dict(vars(network)))  # what is cached on it comes along
        pickler.dump(served)
        arrays = [np.frombuffer(view.raw(), np.uint8) for view in views]
        for data in arrays:
            if _place(data) not in numbers:
                numbers[_place(data)] = self._share(data, pipes)
        message = pickled.getvalue(), [numbers[_place(data)] for data in arrays]
        for pipe in pipes:
            pipe.send(message)
        return self._load(*message, network)

    def _share(self, data: Array, pipes: Sequence[Connection]) -> int:
        number = next(self._numbers)
        with _memory_file() as file:
            file.write(data.data)
            file.flush()
            for pipe in pipes:
                pipe.send(number)
                send_handle(pipe, file.fileno(), None)
            self._blocks[number] = _mapped(file.fileno())
            for pipe in pipes:  # descriptors on their way count against the limit of open files
                pipe.recv()
        return number


class _Pickler(pickle.Pickler):
    """Frames would pickle their bytes; as Arrow, they hand over their buffers."""

    def persistent_id(self, value: object) -> str | None:
        return "network" if isinstance(value, Network) else None

    def reducer_override(self, value: object) -> Any:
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


def _memory_file() -> IO[bytes]:
    """Some builds of Python lack `os.memfd_create`, and macOS has no such call."""
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    file = create(b"dseta", 1) if create else -1  # 1 closes it on exec
    return os.fdopen(file, "w+b") if file >= 0 else TemporaryFile(prefix="dseta-")


def _place(data: Array) -> tuple[int, int]:
    return data.ctypes.data, len(data)


def _mapped(file: int) -> Array:
    if not os.fstat(file).st_size:
        return np.empty(0, np.uint8)
    block = np.frombuffer(mmap.mmap(file, 0, trackfd=False), np.uint8)  # connections need the descriptors
    block[:: mmap.PAGESIZE].max()  # takes the page faults here, and not during requests
    return block
