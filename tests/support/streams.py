"""A city's topics, and stand-ins for the engine that let a test decide when training starts and ends."""

import asyncio
import json
import threading
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import uvloop
from confluent_kafka import TopicPartition

from dseta.model_core.events.messages import Alert
from dseta.serving.kafka import offset_range
from dseta.streams.engine.stats import Stats
from dseta.streams.kafka.survey import Surveyor


def send(cluster, name, values, partition=0):
    """Dicts go as JSON."""
    producer = cluster.producer()
    for value in values:
        producer.produce(cluster.topic(name), json.dumps(value) if type(value) is dict else value, partition=partition)
    assert producer.flush(60) == 0


def read_topic(cluster, name):
    """The values in the first partition."""
    with closing(cluster.consumer("test", fetch_wait_max_ms=10)) as consumer:
        start, end = offset_range(consumer, cluster.topic(name))
        consumer.assign([TopicPartition(cluster.topic(name), 0, start)])
        return [message.value() for message in consumer.consume(end - start, 30)] if end > start else []


def has_stored_all(cluster):
    """By the offsets that the learner commits. Its lag is only as fresh as its last look at the topics."""
    extents = Surveyor(cluster, None).extents().values()
    ends = {TopicPartition(cluster.topic(at.kind), at.number): at.end for at in extents if at.end}
    with closing(cluster.consumer(cluster.group("learner"))) as consumer:
        return [at.offset for at in consumer.committed(list(ends), timeout=30)] == list(ends.values())


class ScriptedEngine:
    """Keeps what it is given in lists, and hands out the jobs that a test puts in `jobs`."""

    def __init__(self):
        self.now, self.position, self.stats, self.backlogs = None, {}, Stats(), {}
        self.store = SimpleNamespace(path=Path(__file__).parent)  # a folder without commands
        self.trip_ids, self.readings, self.late = [], 0, 0
        self.messages, self.jobs, self.finished = [], [], []
        self.newest, self.furthest, self._out = None, 0, None

    def ingest(self, events, position):
        self.trip_ids += events.trips["trip_id"].to_list()
        self.readings += len(events.readings)
        for rows in (events.trips, events.readings):
            self.late += (rows["time"] <= (self.now or 0)).sum()
            self.furthest = max(self.furthest, rows["time"].max() or 0)
        self.messages += events.rejects
        self.position = json.loads(json.dumps(position))

    def advance(self, until, newest):
        self.newest = newest
        if self.jobs and not self._out and self.jobs[0].time <= until:
            self._out = self.jobs.pop(0)
            self.now = max(self.now or 0, self._out.time)
            return self._out
        self.now = until
        return None

    def finish(self, job, outcome):
        self.finished.append((outcome, self.now))
        self._out = None

    def alert(self, kind, message):
        self.messages.append(Alert(self.now or 0, kind, message))

    def outbox(self):
        return {id(message): message for message in self.messages}

    def delivered(self, keys):
        self.messages = [message for message in self.messages if id(message) not in keys]


class ScriptedJob:
    """Runs until the test sets `done`, or unless it is `deaf`, until it is cancelled."""

    def __init__(self, time, deaf=False):
        self.time, self.overdue_s, self.deaf = time, 0, deaf
        self.started, self.done = threading.Event(), threading.Event()

    def run(self):
        self.started.set()
        self.done.wait()
        return "trained"

    def cancel(self):
        if not self.deaf:
            self.done.set()


@contextmanager
def in_background(main):
    """Runs a coroutine on a loop of its own for the block, and then cancels it, as SIGTERM would. Gives its task."""
    loop = uvloop.new_event_loop()
    task = loop.create_task(main)
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
    thread.start()
    try:
        yield task
    finally:
        failed = task.done()
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()
    assert failed or task.cancelled(), task.exception()
