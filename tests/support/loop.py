"""The whole loop: a replay feeds Kafka, a learner learns, and two workers answer requests throughout."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, cycle
from zoneinfo import ZoneInfo

import numpy as np

from dseta.model_core.events.layout import STANDARD
from dseta.serving.kafka import Cluster
from dseta.serving.publisher import Publisher
from dseta.streams.files.feeds import traffic_messages, trip_messages
from dseta.streams.files.tables import read_slices
from tests.support.processes import Process, started
from tests.support.serving import call

REQUEST_EVERY_S = 0.02


@dataclass
class Load:
    """What a steady stream of requests to one worker saw."""

    requests: int = 0
    failures: list = field(default_factory=list)
    versions: list = field(default_factory=list)


@dataclass
class Loop:
    loads: list
    answers: list  # to the same queries at the end: of the two workers, then of one started afterwards
    trips: int  # that the learner stored
    late_trips: int
    learner_exit: int
    duration_s: float


def run_loop(brokers, city, network, trips, traffic, zone, store, train_from=None, timeout_s=300):
    kafka = {"brokers": brokers, "city": city}
    feeds = trip_messages(trips, ZoneInfo(zone), STANDARD), traffic_messages(traffic, ZoneInfo(zone), STANDARD, 0)
    end = max(np.nanmax(times) for times, _ in chain(*feeds) if len(times)) // 60 * 60
    last_night = datetime.fromtimestamp(end, ZoneInfo(zone)).replace(hour=0, minute=0).timestamp()
    queries = [{"links": links} for links in next(read_slices(trips))["links"].head(50).to_list()]
    with ExitStack() as stack:
        learner = stack.enter_context(
            started("run", network=network, timezone=zone, store=store, train_from=train_from, **kafka)
        )
        workers = [stack.enter_context(started("serve", **kafka)) for _ in range(2)]
        learner.wait_until_ready("/healthz")
        for worker in workers:
            worker.wait_until_ready()
        stop, threads = threading.Event(), stack.enter_context(ThreadPoolExecutor())
        stack.callback(stop.set)
        loads = [threads.submit(_ask, worker.port, queries, stop) for worker in workers]

        start = time.monotonic()
        assert Process("replay", trips=trips, traffic=traffic, timezone=zone, **kafka).wait(None) == 0
        learner.wait_for(lambda: learner.has_learned(end, 1) and _last_round(learner) >= last_night, timeout_s)
        duration_s = time.monotonic() - start
        stored, late = (int(learner.metric(f"dseta_{name}_total")) for name in ("trips", "late_trips"))
        learner_exit = learner.terminate()

        last = Publisher(Cluster(brokers, city)).latest()
        workers.append(stack.enter_context(started("serve", **kafka)))
        for worker in reversed(workers):
            worker.wait_for(lambda port=worker.port: call(port, "/readyz")[1].get("model_version") == last.version)
        stop.set()
        dated = [query | {"depart": last.clock + 60} for query in queries]
        answers = [call(worker.port, "/v1/eta", dated)[1] for worker in workers]
        return Loop([load.result() for load in loads], answers, stored, late, learner_exit, duration_s)


def _last_round(learner):
    """When the last that has ended was due."""
    return max((verdict["time"] for verdict in call(learner.port, "/v1/status", b"")[1]["verdicts"]), default=0)


def _ask(port, queries, stop):
    load = Load()
    for query in cycle(queries):
        if stop.wait(REQUEST_EVERY_S):
            break
        load.requests += 1
        try:
            status, answer = call(port, "/v1/eta", query)
        except OSError as error:
            status, answer = None, repr(error)
        if status != 200 or not 0 < answer["p10_s"] <= answer["p90_s"]:
            load.failures.append(answer)
        elif answer["model_version"] not in load.versions:
            load.versions.append(answer["model_version"])
    return load


def largest_difference_s(loop):
    """Between the workers' ETAs."""
    return float(np.ptp([[answer["eta_s"] for answer in answers] for answers in loop.answers], axis=0).max())
