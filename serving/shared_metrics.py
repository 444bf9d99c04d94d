"""The metrics of a worker's processes, posted where each can read them all, since a scrape reaches any one of them."""

import fcntl
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric
from prometheus_client.registry import Collector


def blank_pages(count: int) -> list[int]:
    """One for each process, made before they are forked."""
    return [os.memfd_create("dseta-metrics") for _ in range(count)]


@dataclass(eq=False)
class SharedMetrics(Collector):
    """Counters and histograms are summed, and so never fall. Of a gauge, the scraped process gives its own."""

    pages: list[int]
    process: int
    registry: CollectorRegistry

    def post(self) -> None:
        content = pickle.dumps(list(self.registry.collect()))
        with _locked(self.pages[self.process]) as page:
            os.pwrite(page, content, 0)  # a pickle knows its own end

    def collect(self) -> Iterator[Metric]:
        self.post()
        merged: dict[str, Metric] = {}
        for process in sorted(range(len(self.pages)), key=lambda process: process == self.process):
            for family in self._read(process):
                if family.name.startswith("process_"):
                    family.samples = [each._replace(labels={"process": str(process)}) for each in family.samples]
                elif family.type not in ("counter", "histogram"):
                    merged.pop(family.name, None)
                merged[family.name] = _added(merged[family.name], family) if family.name in merged else family
        yield from merged.values()

    def _read(self, process: int) -> list[Metric]:
        with _locked(self.pages[process]) as page:
            content = os.pread(page, os.fstat(page).st_size, 0)
        return pickle.loads(content) if content else []


def _added(total: Metric, more: Metric) -> Metric:
    samples = {(sample.name, *sample.labels.items()): sample for sample in total.samples}
    for sample in more.samples:
        key = sample.name, *sample.labels.items()
        samples[key] = sample._replace(value=sample.value + samples[key].value) if key in samples else sample
    total.samples = list(samples.values())
    return total


@contextmanager
def _locked(page: int) -> Iterator[int]:
    """The kernel releases this kind of lock if its process dies."""
    fcntl.lockf(page, fcntl.LOCK_EX)
    try:
        yield page
    finally:
        fcntl.lockf(page, fcntl.LOCK_UN)
