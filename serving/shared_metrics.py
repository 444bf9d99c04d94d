"""The metrics of a worker's processes, written where each can read them all, since a scrape reaches any one of them."""

import fcntl
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO

from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from dseta.model_core.errors import DsetaError


def nameless_file() -> IO[bytes]:
    """For memory that processes share. Under a read-only root, the only writable folder may be that of the cache."""
    for folder in (None, os.environ.get("NUMBA_CACHE_DIR"), os.environ.get("HOME"), "/dev/shm"):
        with suppress(OSError):
            return TemporaryFile(prefix="dseta-", dir=folder)
    raise DsetaError("--workers needs a writable folder for the memory that they share; name one in TMPDIR")


@dataclass(eq=False)
class SharedMetrics(Collector):
    """Counters and histograms are summed, and so never fall. Of a gauge, the scraped process gives its own."""

    files: list[IO[bytes]]  # one for each process, made before they are forked
    process: int
    registry: CollectorRegistry

    def write(self) -> None:
        content = pickle.dumps(list(self.registry.collect()))
        with _locked(self.files[self.process]) as file:
            os.pwrite(file, content, 0)  # a pickle knows its own end

    def collect(self) -> Iterator[Metric]:
        self.write()
        merged: dict[str, Metric] = {}
        for process in sorted(range(len(self.files)), key=lambda process: process == self.process):
            for family in self._read(process):
                if family.name.startswith("process_"):
                    family.samples = [each._replace(labels={"process": str(process)}) for each in family.samples]
                elif family.type not in ("counter", "histogram"):
                    merged.pop(family.name, None)
                merged[family.name] = _added(merged[family.name], family) if family.name in merged else family
        yield from merged.values()

    def _read(self, process: int) -> list[Metric]:
        with _locked(self.files[process]) as file:
            content = os.pread(file, os.fstat(file).st_size, 0)
        return pickle.loads(content) if content else []


def _added(total: Metric, more: Metric) -> Metric:
    samples = {(sample.name, *sample.labels.items()): sample for sample in total.samples}
    for sample in more.samples:
        key = sample.name, *sample.labels.items()
        samples[key] = sample._replace(value=sample.value + samples[key].value) if key in samples else sample
    total.samples = list(samples.values())
    return total


@contextmanager
def _locked(file: IO[bytes]) -> Iterator[int]:
    """The kernel releases this kind of lock if its process dies."""
    fcntl.lockf(file, fcntl.LOCK_EX)
    try:
        yield file.fileno()
    finally:
        fcntl.lockf(file, fcntl.LOCK_UN)
