"""A seeded run of faults against a whole deployment, and the audit of what came of it."""

import json
import logging
import random
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from dseta.model_core.events.records import SLOT_S
from dseta.model_core.releases.snapshot import decode_network
from dseta.replay_store.check import check, stored_readings, stored_trips
from dseta.replay_store.store import Store
from dseta.serving.publisher import Publisher
from tests.support.faults.deployment import Deployment
from tests.support.faults.kinds import FAULTS
from tests.support.maps import over_parts
from tests.support.serving import call, eventually
from tests.support.streams import has_stored_all, read_topic

log = logging.getLogger(__name__)


@dataclass
class Audit:
    totals: dict[str, int]
    breaches: dict[str, list]  # of the guarantees; each list should be empty


def run_faults(cluster, folder, faults, seed, broker=None, disk=None):
    """Inject the `faults`, which are keys of `FAULTS`, in an order that `seed` fixes."""
    city = Deployment(cluster, folder, seed, random.Random(seed), broker, disk)
    try:
        city.start()
        city.send(12)
        for worker in city.workers:
            worker.wait_for(
                lambda port=worker.port: call(port, "/readyz")[1]["model_version"].startswith(("initial", "hourly"))
            )
        trained_from = len(city.answers) + len(city.workers)  # each may have had a request under way
        for number, name in enumerate(city.random.sample(faults, len(faults)), 1):
            city.settle()
            log.info("%d: %s", number, name)
            FAULTS[name][0](city)
        _drain(city)
    finally:
        city.stop()
    return _audit(city, city.answers[trained_from:])


def _drain(city):
    """Let the matcher and then the learner finish, and the workers follow."""
    city.send()
    awaited = set(city.feed.trip_ids) - {record.get("trip_id") for day in city.feed.history for _, record in day}
    with closing(city.cluster.consumer("audit")) as consumer:
        consumer.subscribe([city.cluster.topic("trips")])

        def all_on_topic():
            values = [message.value() for message in consumer.consume(10_000, 0.1) if not message.error()]
            awaited.difference_update(json.loads(value)["trip_id"] for value in values if value and value.isascii())
            return not awaited

        eventually(all_on_topic)
    learner = city.learner
    learner.wait_for(lambda: learner.metric("dseta_closed_seconds") >= city.feed.now)
    learner.wait_for(lambda: has_stored_all(city.cluster))
    assert learner.terminate() == 0
    newest = Publisher(city.cluster).latest().version
    for worker in city.workers:
        worker.wait_for(lambda port=worker.port: call(port, "/readyz")[1]["model_version"] == newest)


def _audit(city, answers):
    feed = city.feed
    check(city.store)
    with Store(city.store) as store:
        link_ids = decode_network(store.blobs.get("network")).links["link_id"].to_list()
        stored = Counter(trip_id for trips in stored_trips(store) for trip_id in trips["trip_id"])
        for readings in stored_readings(store):
            named = ((link_ids[link], slot * SLOT_S) for link, slot in readings["link", "slot"].rows())
            stored.update(_by_part(named, feed))
    valid = Counter(feed.trip_ids) + _by_part(feed.readings, feed)
    rejects = [json.loads(value) for value in read_topic(city.cluster, "rejected")]
    rejected = {(reject["source"], reject["place"]["partition"], reject["place"]["offset"]) for reject in rejects}

    guarded, carried = (_witnessed(city.folder, name) for name in ("guarded", "carried"))
    served = {_summary(body) for status, body in answers if status == 200}
    totals = {
        "trips": len(feed.trip_ids),
        "readings": len(feed.readings),
        "invalid messages": len(feed.invalid),
        "requests": len(answers),
        "versions served": len({version for version, _ in served}),
        "simulated hours": len(feed.past),
    }
    breaches = {
        "valid events lost": list(valid - stored),
        "events stored twice, or invalid and stored": list(stored - valid),
        "invalid messages not on the rejected topic": list(feed.invalid - rejected),
        "valid messages rejected": list(rejected - feed.invalid),
        "answers unlike any model that passed the guard": _unlike(served, guarded + carried, 1e-3),
        "answers that a new map moved by over a tenth": _unlike(carried, guarded, 0.1),
        "failed requests": [body for status, body in city.answers if status != 200],
        "tracebacks": [path.name for path in city.folder.glob("*.log") if "Traceback" in path.read_text()],
    }
    return Audit(totals, breaches)


def _by_part(readings, feed):
    """A reading of a road that was split may be stored under the road or under its parts, but not under both."""
    return Counter((part, slot) for link, slot in readings for part in over_parts([link], feed.parts))


def _witnessed(folder, name):
    lines = (line for path in folder.glob(f"{name}.jsonl") for line in path.read_text().splitlines())
    return [_summary(json.loads(line)) for line in lines]


def _unlike(summaries, known, tolerance):
    return [
        (version, etas)
        for version, etas in summaries
        if not any(version == name and np.allclose(etas, theirs, rtol=tolerance) for name, theirs in known)
    ]


def _summary(answers):
    """The queries leave months ahead, where no live traffic reaches, so their ETAs are a model's fingerprint."""
    (version,) = {answer["model_version"] for answer in answers}
    return version, tuple(answer["eta_s"] for answer in answers)
