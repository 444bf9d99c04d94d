"""Bad messages and requests, sent to dseta's own processes on loopback. It fails on a crash, a 5xx or a wild answer.

python -m benchmarks.fuzz [COUNT [SEED]] [limits] [http] [events] [models] [payloads]
"""

import gzip
import json
import math
import resource
import sys
import time
import traceback
from collections import Counter
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import shapely

from dseta.model_core.errors import FormatError
from dseta.serving.http import MAX_BODY_BYTES
from dseta.serving.kafka import Cluster
from dseta.serving.predictor import Predictor, Served, advance
from dseta.serving.publisher import Publisher
from dseta.serving.topic import MANIFEST_KEY
from dseta.simulator import TINY
from tests.support.kafka import Broker
from tests.support.processes import Process, started
from tests.support.roads import polyline_of
from tests.support.serving import call, write
from tests.support.spoiling import spoil_bytes, spoil_payload, spoil_record
from tests.support.streams import read_topic, send
from tests.support.updates import sample_updates, tiny_city

SPARE_MB = 256  # the memory that a server may take for over-limit input, beyond what it had
PAST_DAYS = 2
PATIENCE_S = 900


@dataclass
class Fuzzer:
    """Each public method sends about `count` bad inputs, raises if one does harm, and says what became of them."""

    folder: Path
    random: Random

    @cached_property
    def good(self):
        """Records of each kind in a simulated city, from the days after those that the learner starts with."""
        city, since = tiny_city()[0], TINY.time_of(PAST_DAYS)
        network = city.network.with_columns(osm_nodes=city.network.select("from_node", "to_node").to_numpy())
        network.write_parquet(self.folder / "links.parquet")
        city.trips.filter(city.trips["depart"] < since).write_parquet(self.folder / "trips.parquet")
        trips, traffic = city.trips.filter(city.trips["depart"] > since), city.traffic.tail(20_000)
        trips = trips.with_columns(planned_links="links", baseline_eta_s="duration_s", received_at="depart").to_dicts()
        slots = traffic.with_columns(flow=2).group_by("slot_start", maintain_order=True).agg("*").to_dicts()
        fixes = city.gps().tail(5000)
        traces = fixes.group_by("trip_id", maintain_order=True).agg("time", "lon", "lat").to_dicts()
        links = {link["link_id"]: link for link in network.to_dicts()}
        routes = [_foreign_routes([links[link] for link in trip["links"]]) for trip in trips[:100]]
        return {
            "trips": trips,
            "traffic": [record for pair in zip(slots, traffic[::50].to_dicts(), strict=False) for record in pair],
            "gps": traces + fixes[::25].with_columns(end=True).to_dicts(),
            "eta": trips[:600] + [query for forms in routes for query in forms],
        }

    def bad(self, kind, count):
        """In order of time, so that the learner's clock moves and it trains on what it accepts."""
        records = self.good[kind]
        for number in range(count):
            record = records[number * len(records) // count]
            fresh = {"trip_id": f"{self.random.getrandbits(40):x}"} if "trip_id" in record else {}
            yield spoil_record(self.random, record | fresh)

    def learner(self, name, **flags):
        assert self.good
        files = {"network": self.folder / "links.parquet", "trips": self.folder / "trips.parquet"}
        return started("run", store=self.folder / name, timezone=TINY.zone, model="wide-deep", **files, **flags)

    def http(self, server, count):
        """Events and then queries, so that the queries meet what was learned from the events."""
        wait(server)
        statuses = Counter()
        with closing(HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
            for kind, share in (("trips", 0.05), ("traffic", 0.05), ("eta", 0.9)):
                for body in self.bad(kind, round(share * count)):
                    connection.request("POST", f"/v1/{kind}", body)
                    response = connection.getresponse()
                    answer = json.loads(response.read())
                    assert response.status < 500, f"{response.status} from /v1/{kind} for {body}"
                    assert kind != "eta" or is_sane(answer), f"{answer} for {body}"
                    statuses[f"{kind} {response.status}"] += 1
        self._expect_answers(server)
        return statuses

    def limits(self, server):
        """The seconds that each refusal takes, with the server's memory capped."""
        self._expect_answers(server)
        call(server.port, "/v1/trips", b"[{}]")  # a kernel's first use after installation compiles it
        seconds = {}
        with memory_cap(server.process.pid):
            for name, (path, body) in over_limit(self.good["trips"][0]).items():
                start, status = time.monotonic(), 413
                with suppress(ConnectionError):  # a server that has refused a body need not wait for the rest
                    status, _ = call(server.port, path, body)
                assert 400 <= status < 500, f"{status} for {name}"
                seconds[name] = round(time.monotonic() - start, 2)
        self._expect_answers(server)
        return seconds

    def events(self, cluster, count):
        """Trips, traffic and GPS through Kafka. A good trace comes last, and must come out as a trip."""
        cluster.ensure_topics("trips", "traffic", "rejected")
        for kind in ("trips", "traffic"):
            send(cluster, kind, [None, *self.bad(kind, count // 3)])
        flags = {"brokers": cluster.brokers, "city": cluster.city}
        with self.learner("kafka", **flags) as learner, self._worker(cluster) as worker:
            cluster.ensure_topics("gps")
            send(cluster, "gps", [None, *self.bad("gps", count // 3), self.good["gps"][1] | {"trip_id": "last"}])
            matcher = Process("match", network=self.folder / "links.parquet", **flags)
            end = TINY.time_of(TINY.days) - 3600
            wait(learner, lambda: learner.metric("dseta_closed_seconds") > end)
            wait(learner, lambda: not matcher.is_alive() or '"last"' in str(read_topic(cluster, "trips")[-5000:]))
            assert matcher.is_alive(), "the matcher has ended"
            matcher.kill()
            wait(learner, lambda: not learner.metric("dseta_lag_messages"))
            self._expect_answers(worker)
            assert learner.terminate() == 0
        return {"rejects": len(read_topic(cluster, "rejected"))}

    def models(self, cluster, count):
        """Damaged messages on the serving topic, between good updates. The worker must end on the last of those."""
        (base, *updates), _ = sample_updates()
        publisher = Publisher(cluster)
        publisher.publish([base])
        with self._worker(cluster) as worker:
            wait(worker)
            for update in updates[:10]:
                manifest = json.loads(publisher.latest().encode())
                junk = [(MANIFEST_KEY, spoil_record(self.random, manifest)) for _ in range(count // 20)]
                junk += [
                    (key, spoil_bytes(self.random, update.payload[:500])) for key in [b"chunk/0", None] * (count // 40)
                ]
                self.random.shuffle(junk)
                write(cluster, [*junk, (MANIFEST_KEY, None), (None, None)])
                self._expect_answers(worker)
                write(cluster, [(MANIFEST_KEY, json.dumps(manifest).encode())])
                publisher.publish([update])
            wait(worker, lambda: call(worker.port, "/readyz")[1]["model_version"] == updates[9].version)
            self._expect_answers(worker)
            return {"skipped": int(worker.metric("dseta_skipped_updates_total"))}

    def payloads(self, count):
        """Updates that are wrong though their checksums are right. Each is refused, or else gives sane answers."""
        (base, *updates), queries = sample_updates()
        start, outcomes = advance(None, base), Counter()
        examples = [base, *{update.kind: update for update in reversed(updates[:20])}.values()]
        for _ in range(count):
            update, predictor = self.random.choice(examples), Predictor()
            try:
                snapshot = advance(start, replace(update, payload=spoil_payload(self.random, update.payload)))
                predictor.switch(Served(snapshot, time.time()))
                wild = [answer for answer in predictor.predict_batch(queries) if not is_sane(answer)]
                outcomes[f"{wild[0]} after a spoilt {update.kind} update" if wild else "served"] += 1
            except FormatError:
                outcomes["refused"] += 1
            except Exception as error:
                outcomes[f"{error!r:.80} at {traceback.extract_tb(error.__traceback__)[-1].name}"] += 1
        assert outcomes.keys() <= {"served", "refused"}, outcomes
        return outcomes

    def _worker(self, cluster):
        return started("serve", brokers=cluster.brokers, city=cluster.city)

    def _expect_answers(self, server):
        wait(server)
        queries = [query for query in self.good["eta"][::10] if "osm_nodes" not in query]  # not every map has those
        status, answers = call(server.port, "/v1/eta", queries)
        assert (status, [answer for answer in answers if "error" in answer]) == (200, [])
        assert is_sane(answers)


def wait(server, condition=None):
    """By default, until it is ready. It asks once a second, so as to leave the server its time."""

    def holds():
        with suppress(ConnectionError):  # it is still starting
            return condition() if condition else call(server.port, "/readyz")[0] == 200

    server.wait_for(lambda: holds() or time.sleep(1), PATIENCE_S)


def _foreign_routes(links):
    shape = shapely.get_coordinates(shapely.from_wkt([link["geometry"] for link in links]))
    return [
        {"osm_nodes": [node for link in links for node in link["osm_nodes"]]},
        {"geojson": {"type": "Feature", "geometry": {"type": "LineString", "coordinates": shape.tolist()}}},
        {"polyline": polyline_of(shape)},
    ]


def is_sane(answers):
    """Each is an error, or three finite times in order. JSON has null for what is not finite."""
    answers = answers if isinstance(answers, list) else [answers]
    times = ([answer[name] for name in ("p10_s", "eta_s", "p90_s")] for answer in answers if "error" not in answer)
    return all(None not in three and 0 <= three[0] <= three[1] <= three[2] < math.inf for three in times)


def over_limit(trip):
    def filled(start, item, end, size=MAX_BODY_BYTES):
        return start + item * ((size - len(start + end)) // len(item)) + end

    bodies = {
        "a body of 64 MB": b" " * 2**26,
        "64 MB of unknown length": None,
        "a gzip bomb": gzip.compress(bytes(2**20), mtime=0) * 10_000,
        "8M items": filled(b"[", b"1,", b"1]"),
        "5M lines": filled(b"", b"{}\n", b""),
        "a route of 8M links": filled(b'{"links":[', b"1,", b"1]}"),
        "a route of 200,000 links": json.dumps(trip | {"links": [1, "2"] * 100_000}).encode(),
        "a shape of 200,000 points": json.dumps({"polyline": "??" * 200_000}).encode(),
        "arrays nested 16M deep": filled(b"", b"[", b""),
        "objects nested 100,000 deep": b'{"links":' * 100_000 + b"1" + b"}" * 100_000,
        "a number of 1M digits": filled(b'{"links":[', b"9", b"]}", 2**20),
    }
    return {
        f"{name} to /v1/{kind}": (f"/v1/{kind}", body or (b" " * 2**20 for _ in range(64)))
        for name, body in bodies.items()
        for kind in ("eta", "trips", "traffic")
    }


@contextmanager
def memory_cap(pid):
    """On Linux. Past the cap an allocation fails, which ends the server or makes it answer 500."""
    used = int(Path(f"/proc/{pid}/statm").read_text().split()[5]) * resource.getpagesize()
    before = resource.prlimit(pid, resource.RLIMIT_DATA)
    resource.prlimit(pid, resource.RLIMIT_DATA, (used + SPARE_MB * 2**20, before[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_DATA, before)


def main():
    numbers, parts = [int(word) for word in sys.argv[1:] if word.isdigit()], set(sys.argv[1:])
    count, seed = [*numbers, *(100_000, 0)[len(numbers) :]]
    parts = parts & (every := {"limits", "http", "events", "models", "payloads"}) or every
    with TemporaryDirectory() as folder:
        fuzzer = Fuzzer(Path(folder), Random(seed))
        if parts & {"limits", "http"}:
            with fuzzer.learner("http") as server:
                if "limits" in parts:
                    seconds = Counter(fuzzer.limits(server))
                    print(f"{len(seconds)} over-limit requests, the slowest refusals: {seconds.most_common(4)}")
                    assert max(seconds.values()) < 1, "a refusal took over a second"
                if "http" in parts:
                    print(f"{count * 0.3:,.0f} requests:", dict(fuzzer.http(server, int(count * 0.3))), flush=True)
        if parts & {"events", "models"}:
            with Broker(Path(folder, "broker")) as broker:
                for name, share in (("events", 0.6), ("models", 0.08)):
                    if name in parts:
                        outcome = getattr(fuzzer, name)(Cluster(broker.address, name), int(count * share))
                        print(f"{count * share:,.0f} {name} messages: {outcome}", flush=True)
        if "payloads" in parts:
            print(f"{count * 0.02:,.0f} payloads:", dict(fuzzer.payloads(int(count * 0.02))))


if __name__ == "__main__":
    main()
