"""A learner, a matcher and two workers under a steady stream of requests."""

import threading
import time
from contextlib import suppress
from functools import partial
from http.client import HTTPException
from itertools import count

import polars as pl
from confluent_kafka.admin import NewTopic

from tests.support.faults import traps
from tests.support.faults.feed import SCENARIO, Feed
from tests.support.processes import Process, Server
from tests.support.serving import call, eventually

SETTINGS = """
stream = {grace_s = 1, idle_s = 0.2}
learning = {model = "wide-deep", min_trips = 100, hourly_timeout_s = 4, probe_vehicle_types = []}
"""
REQUEST_EVERY_S = 0.1


class Worker(Server):
    """From the moment that it is ready until it is killed, each request adds its status and body to `answers`."""

    def __init__(self, queries, answers, **flags):
        super().__init__("serve", **flags)
        self._killed = threading.Event()
        self.wait_until_ready()
        threading.Thread(target=self._ask, args=(queries, answers), daemon=True).start()

    def _ask(self, queries, answers):
        while not self._killed.wait(REQUEST_EVERY_S):
            try:
                answers.append(call(self.port, "/v1/eta", queries))
            except (OSError, HTTPException) as error:
                if not self._killed.is_set():
                    answers.append((None, repr(error)))

    def kill(self):
        self._killed.set()
        super().kill()


class Deployment:
    """`folder` takes the logs. The store goes on `disk` if one is given: a small one, which will be filled."""

    def __init__(self, cluster, folder, seed, random, broker=None, disk=None):
        self.cluster, self.folder, self.random, self.broker, self.disk = cluster, folder, random, broker, disk
        self.store, self.feed = (disk or folder) / "store", Feed(cluster, seed, random)
        self.answers, self.workers = [], []
        self._numbers, self._started = count(), []

    def start(self):
        admin = self.cluster.admin()
        admin.create_topics([NewTopic(topic := self.cluster.topic("trips"), 2)])[topic].result()
        self.feed.network.write_csv(self.folder / "links.csv")
        (self.folder / "dseta.toml").write_text(SETTINGS)
        self.start_learner()
        self.start_matcher()
        self.workers = [self.new_worker() for _ in range(2)]

    def stop(self):
        for each in self._started:
            each.kill()

    def _flags(self, name):
        log = self.folder / f"{next(self._numbers):04}-{name}.log"
        return {"brokers": self.cluster.brokers, "city": self.cluster.city, "log": log}

    def _keep(self, process):
        self._started.append(process)
        return process

    def new_learner(self, store):
        flags = {"network": self.folder / "links.csv", "config": self.folder / "dseta.toml", "timezone": SCENARIO.zone}
        prepare = partial(traps.install, self.folder, self.feed.queries)
        return self._keep(Server("run", store=store, prepare=prepare, **flags, **self._flags("learner")))

    def start_learner(self):
        self.learner = self.new_learner(self.store)
        self.learner.wait_until_ready("/healthz")

    def start_matcher(self):
        self.matcher = self._keep(Process("match", network=self.folder / "links.csv", **self._flags("matcher")))

    def new_worker(self):
        return self._keep(Worker(self.feed.queries, self.answers, **self._flags("worker")))

    def start_import(self, messages):
        """Of their trips and traffic, as Parquet."""
        flags = {"store": self.store, "log": self._flags("import")["log"]}
        for kind in ("trips", "traffic"):
            rows = pl.DataFrame([record for topic, record in messages if topic == kind], infer_schema_length=None)
            flags[kind] = self.folder / f"{kind}.parquet"
            (rows.explode("link_id", "speed_kmh") if kind == "traffic" else rows).write_parquet(flags[kind])
        return self._keep(Process("import", **flags))

    def send(self, hours=1):
        for _ in range(hours):
            self.feed.send(self.feed.next_hour())

    def settle(self):
        """Wait until the learner has come to the last minutes that were sent, or has ended."""

        def settled():
            time.sleep(0.05)
            with suppress(OSError, HTTPException):
                closed, training = (self.learner.metric(f"dseta_{name}_seconds") for name in ("closed", "training"))
                return closed >= self.feed.now - 600 and not training
            return not self.learner.process.is_alive()

        eventually(settled, 300)

    def send_until(self, condition):
        for _ in range(48):
            self.send()
            self.settle()
            if condition():
                return
        raise AssertionError("two days of events did not bring the fault about")
