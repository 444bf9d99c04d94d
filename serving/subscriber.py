"""A predictor that follows a city's serving topic."""

import atexit
import inspect
import logging
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from typing import Self

from threadpoolctl import OpenBLASController, threadpool_limits

from dseta.model_core.errors import DsetaError, FormatError, InputError
from dseta.model_core.events.messages import Update
from dseta.serving.follower import Follower
from dseta.serving.kafka import Cluster
from dseta.serving.predictor import NotReadyError, Predictor, Served, advance
from dseta.serving.settings import KafkaSettings
from dseta.serving.topic import open_reader

log = logging.getLogger(__name__)

RETRY_S = 1.0


class LivePredictor(Predictor, ABC):
    """A predictor whose model changes: a `Subscriber`, or in tests a `dseta.testing.Replay`."""

    def __init__(self, on_swap: Callable[[str], object] | None = None) -> None:
        if inspect.iscoroutinefunction(on_swap):
            raise InputError("on_swap runs in a thread: give a plain function, which may use loop.call_soon_threadsafe")
        super().__init__()
        self.swaps = 0  # the first model counts
        self.skipped_updates = 0
        self._on_swap, self._version, self._has_model = on_swap, "", threading.Event()

    @abstractmethod
    def wait_until_ready(self, timeout_s: float = 60) -> None:
        """Raises NotReadyError, with the cause, if there is no model by then."""

    @abstractmethod
    def close(self) -> None:
        """Stops following. The last model still answers."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _note_served(self, version: str) -> None:
        if version != self._version:
            self._version, self.swaps = version, self.swaps + 1
            self._has_model.set()
            log.info("serving %s", version)
            try:
                if self._on_swap:
                    self._on_swap(version)
            except Exception:
                log.exception("on_swap failed")


class Subscriber(LivePredictor):
    """Follows the topic in a thread of its own, and serves the last good model while the broker is down.

    `on_swap` is called in that thread with each new version, once it is being served. `threads` caps numpy's BLAS
    threads, for the whole process. Raises BrokerError if the brokers cannot be reached or refuse the login.
    """

    def __init__(
        self,
        brokers: str,
        city: str = "city",
        *,
        kafka: KafkaSettings | None = None,
        on_swap: Callable[[str], object] | None = None,
        threads: int | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise InputError("threads must be at least 1")
        super().__init__(on_swap)
        self._cluster = Cluster(brokers, city, kafka or KafkaSettings())
        self._cluster.check()
        if threads is not None:
            OpenBLASController.clear_controlling_thread(force=True)  # or only the first thread to set a limit could
            threadpool_limits(threads, "blas")
        self._next: Served | None = None  # what the updates read so far add up to
        self._problem = "the learner has published none"
        self._pid = os.getpid()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="dseta-subscriber", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def wait_until_ready(self, timeout_s: float = 60) -> None:
        self._check_process()
        if not self._has_model.wait(timeout_s):
            topic = self._cluster.topic("models")
            raise NotReadyError(f"no model came from {topic} within {timeout_s:g} s: {self._problem}")

    def served(self) -> Served:
        self._check_process()
        return super().served()

    def close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() == self._pid:
            self._closed.set()
            if threading.current_thread() is not self._thread:
                self._thread.join()

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise DsetaError("a Subscriber stops following at a fork; create it in the process that uses it")

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                self._follow()
            except Exception as error:  # whatever went wrong, a later model may be fine
                if str(error) != self._problem:
                    log.warning("%s; trying again", error, exc_info=not isinstance(error, DsetaError))
                self._problem = str(error)
                self._closed.wait(RETRY_S)

    def _follow(self) -> None:
        with closing(open_reader(self._cluster)) as reader:
            follower = Follower(reader, self._cluster.topic("models"), self._accept, self._skip)
            while not self._closed.is_set():
                if follower.poll(0.1) and self._next:
                    self._swap(self._next)
                    self._next = None

    def _accept(self, update: Update, published_at: float) -> None:
        last = self._next or self._served
        self._next = Served(advance(last.snapshot if last else None, update), published_at)

    def _skip(self, reason: str) -> None:
        log.warning("skipped an update on %s", reason)
        self._problem = reason
        self.skipped_updates += 1

    def _swap(self, served: Served) -> None:
        try:
            self.switch(served)
        except FormatError as error:
            self._skip(f"{self._cluster.topic('models')}: {error}")
        else:
            self._note_served(served.snapshot.version)
