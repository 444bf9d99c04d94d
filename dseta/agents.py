"""A team's own agents and sinks, on streams of stored trips, rejects and verdicts. See docs/agents.md.

Each has a thread, an event loop and a Faust app to itself, so that it can block only itself. Its offset is ours to
move, since Faust acknowledges a record even when the agent fails on it.
"""

import asyncio
import inspect
import logging
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from threading import Event, Thread
from typing import Any, NoReturn, NotRequired, TypedDict

import faust

from dseta.model_core.errors import InputError
from dseta.model_core.events.messages import Verdict
from dseta.model_core.events.records import Reject
from dseta.replay_store.queues import Backlog
from dseta.streams.engine import Engine
from dseta.streams.messages.agents import faust_app
from dseta.streams.messages.encoding import trip_records

__all__ = ["App", "Reject", "StoredTrip", "Verdict"]

log = logging.getLogger(__name__)

POLL_S = 0.2
FIRST_RETRY_S, LAST_RETRY_S = 1.0, 60.0
STOP_S = 2  # for all agents to finish the batches that they have begun

type Agent[Record] = Callable[[faust.StreamT[Record]], Awaitable[object]]


class ScoredAnswer(TypedDict):
    eta_s: float
    p10_s: float
    p90_s: float
    model_version: str


class StoredTrip(TypedDict):
    """It also has the other fields that it came with."""

    trip_id: str
    depart: float
    duration_s: float
    links: NotRequired[list[str]]  # a trip has these, a plan, or two points
    planned_links: NotRequired[list[str]]
    origin: NotRequired[list[float]]
    destination: NotRequired[list[float]]
    driver_id: NotRequired[str]
    answer: NotRequired[ScoredAnswer]  # of the version that was live when it left; none if it was reported too late


class Channel[Record]:
    """Its methods are decorators. A function's offset is kept under its name."""

    def __init__(self) -> None:
        self.readers: dict[str, Callable[[_Reader], Awaitable[object]]] = {}

    def agent(self, function: Agent[Record]) -> Agent[Record]:
        """A record is done once the function asks for the next."""
        if not inspect.iscoroutinefunction(function):
            raise InputError(f"the agent {function.__name__} must be an `async def` with no `yield`; or use a sink")
        self._add(function.__name__, lambda reader: function(_Stream(reader.records(), app=faust_app())))
        return function

    def sink[Result](self, function: Callable[[list[Record]], Result]) -> Callable[[list[Record]], Result]:
        """For a plain or async function of a batch, which is done once the function returns."""

        async def drain(reader: _Reader) -> None:
            async for records in reader.batches():
                if inspect.isawaitable(result := function(records)):
                    await result

        self._add(function.__name__, drain)
        return function

    def _add(self, name: str, read: Callable[[_Reader], Awaitable[object]]) -> None:
        if self.readers.setdefault(name, read) is not read:
            raise InputError(f"two agents of one stream are called {name}; each needs a name of its own")


class App:
    """What `dseta run --agents MODULE` runs: the module's `app`."""

    def __init__(self) -> None:
        self.trips, self.rejects, self.verdicts = Channel[StoredTrip](), Channel[Reject](), Channel[Verdict]()

    @contextmanager
    def running(self, engine: Engine) -> Iterator[None]:
        stop, threads = Event(), []
        streams: dict[str, tuple[Channel[Any], Callable[[Any], list[Any]]]] = {
            "trips": (self.trips, lambda trips: trip_records(trips, engine.network)),
            "rejects": (self.rejects, list),
            "verdicts": (self.verdicts, list),
        }
        for stream, (channel, decode) in streams.items():
            backlog = Backlog(engine.store, stream, channel.readers)
            backlog.commit()  # which forgets the agents that have gone
            for name, read in channel.readers.items():
                engine.backlogs[stream] = backlog
                reader = _Reader(name, backlog, decode, stop)
                threads.append(Thread(target=reader.run, args=[read], name=f"dseta-agent-{name}", daemon=True))
                threads[-1].start()
        try:
            yield
        finally:
            stop.set()
            deadline = time.monotonic() + STOP_S
            for thread in threads:
                thread.join(deadline - time.monotonic())
        engine.commit_backlogs()


def load_app(module: str) -> App:
    sys.path.append("")  # the working directory, which the `dseta` script leaves out
    try:
        app = getattr(import_module(module), "app", None)
    except Exception as error:
        raise InputError(f"cannot import the agents in {module}: {error!r}") from error
    if not isinstance(app, App):
        raise InputError(f"the module {module} must have `app = dseta.agents.App()`")
    return app


class _Reader:
    def __init__(self, name: str, backlog: Backlog, decode: Callable[[Any], list[Any]], stop: Event) -> None:
        self._name, self._backlog, self._decode, self._stop = name, backlog, decode, stop
        self._done = 0  # of the batch at the offset, so that a retry starts at the record that failed
        self._retry_s = FIRST_RETRY_S

    async def batches(self) -> AsyncIterator[list[Any]]:
        offsets = self._backlog.offsets
        while not self._stop.is_set():
            if (stored := self._backlog.at(offsets[self._name])) is None:
                await asyncio.sleep(POLL_S)
                continue
            yield self._decode(stored)
            offsets[self._name] += len(stored)
            self._done, self._retry_s = 0, FIRST_RETRY_S

    async def records(self) -> AsyncIterator[Any]:
        async for batch in self.batches():
            for record in batch[self._done :]:
                yield record
                self._done, self._retry_s = self._done + 1, FIRST_RETRY_S

    def run(self, read: Callable[[_Reader], Awaitable[object]]) -> None:
        async def attempt() -> None:
            await read(self)
            if not self._stop.is_set():
                raise RuntimeError("it returned before its stream had ended")

        with asyncio.Runner() as runner:
            runner.get_loop().set_default_executor(_DaemonThreads())
            while not self._stop.is_set():
                try:
                    runner.run(attempt())
                except BaseException:  # `sys.exit` too
                    log.exception("the agent %s failed; trying again in %g s", self._name, self._retry_s)
                    self._stop.wait(self._retry_s)
                    self._retry_s = min(2 * self._retry_s, LAST_RETRY_S)


class _Stream(faust.Stream[Any]):
    def take(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("`take` reads ahead, so a failure would lose records: use a sink, which is given batches")

    take_events = take_with_timestamp = noack_take = take


class _DaemonThreads(ThreadPoolExecutor):
    """For `asyncio.to_thread`. Python waits at exit for a pool's threads, even for one that hangs."""

    def submit[Result](self, function: Callable[..., Result], /, *arguments: Any, **named: Any) -> Future[Result]:
        future = Future[Result]()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(function(*arguments, **named))
            except BaseException as error:
                future.set_exception(error)

        Thread(target=run, daemon=True).start()
        return future
