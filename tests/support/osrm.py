"""A real OSRM, and a simulated truth on its map against which to score it."""

import subprocess
from datetime import UTC, datetime
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import osrm
import polars as pl
from typer.testing import CliRunner

from dseta.cli import app
from dseta.model_core.events.calendar import DAY_S, HOUR_S
from dseta.model_core.roads.line_graph import line_graph
from dseta.model_core.roads.osm import import_links
from dseta.model_core.settings import LearningSettings
from dseta.model_core.validation import events_of, network_of
from dseta.streams.recordings.recorder import learned_by
from tests.support.untrained import UTC as ZONE

PACKAGE = Path(osrm.__file__).parent
MONDAY = datetime(2025, 3, 3, tzinfo=UTC).timestamp()
TURN_S = np.array([0, 6, 3, 15])  # for each `Turn`


class Osrm:
    """With the stock car profile, in this process."""

    def __init__(self, extract, folder):
        self.base = folder / "map.osrm"
        self._run("extract", extract, "--profile", PACKAGE / "share/profiles/car.lua", "--output", self.base)
        self._run("partition", self.base)
        self.customize()

    def customize(self, speeds=None):
        self._run("customize", self.base, *(["--segment-speed-file", speeds] if speeds else []))
        self._engine = osrm.OSRM(storage_config=str(self.base), algorithm="MLD", use_shared_memory=False)

    def contract(self):
        self._run("contract", self.base)

    def leg(self, origin, destination):
        asked = osrm.RouteParameters(coordinates=[tuple(origin), tuple(destination)], annotations=["nodes", "distance"])
        return self._engine.Route(asked)["routes"][0]["legs"][0]

    @staticmethod
    def _run(program, *arguments):
        subprocess.run([PACKAGE / f"bin/osrm-{program}", *arguments, "--threads", "1", "-l", "ERROR"], check=True)


class Route(NamedTuple):
    links: np.ndarray
    metres: np.ndarray  # driven on each
    osrm_s: float


class Truth:
    """Each way has a speed of its own and its own rush hours, some junctions have a wait, and turns take time."""

    def __init__(self, extract, rng):
        links = import_links(extract)
        self.network, self.rng = network_of(links), rng
        way = np.append(0, links["way_id"].rank("dense"))
        self.pace = 3.6 / self.network.free_speed_kmh * rng.lognormal(0.25, 0.3, way.max() + 1)[way]
        self.rush = rng.gamma(2, 0.25, way.max() + 1)[way]
        self.wait_s = rng.exponential(10, len(way)) * (rng.random(len(way)) < 0.15)
        nodes = enumerate(links["osm_nodes"].to_list(), start=1)
        self._link_of = {pair: link for link, along in nodes for pair in pairwise(along)}

    def seconds_per_m(self, links, time):
        load = np.exp(-(((time % DAY_S / HOUR_S - np.array([8.5, 17.5])) / 1.5) ** 2)).sum()
        return self.pace[links] * (1 + load * self.rush[links])

    def readings(self, slot_start, share):
        """Of this share of the links, with 20% of noise."""
        links = 1 + np.flatnonzero(self.rng.random(len(self.network) - 1) < share)
        speed_kmh = 3.6 / self.seconds_per_m(links, slot_start) * self.rng.lognormal(0, 0.2, len(links))
        ids = self.network.links["link_id"][links]
        return pl.DataFrame({"link_id": ids, "slot_start": slot_start, "speed_kmh": speed_kmh.clip(max=150)})

    def seconds(self, route, depart):
        moves, moving_s = line_graph(self.network), route.metres @ self.seconds_per_m(route.links, depart)
        turns = moves.turn[moves.find(route.links[:-1], route.links[1:])]
        return moving_s + self.wait_s[route.links[:-1]].sum() + TURN_S[turns].sum()

    def ends(self, count):
        """[count, 2, (lon, lat)], each halfway along the first segment of a random link."""
        links = self.rng.integers(1, len(self.network), 2 * count)
        return self.network.unproject(self.network.ends[links, :2].mean(axis=1)).reshape(count, 2, 2).tolist()

    def route(self, router, origin, destination):
        """OSRM's; None if there is none, or it is tiny or takes a road that dseta does not import."""
        try:
            leg = router.leg(origin, destination)
        except RuntimeError:
            return None
        links = [self._link_of.get(pair) for pair in pairwise(map(int, leg["annotation"]["nodes"]))]
        if None in links or len(set(links)) < 3:
            return None
        runs = groupby(zip(links, leg["annotation"]["distance"], strict=True), lambda segment: segment[0])
        links, metres = zip(*((link, sum(metres for _, metres in run)) for link, run in runs), strict=True)
        return Route(np.array(links, np.int32), np.array(metres), leg["duration"])

    def trips(self, router, count, days):
        """With 15% of noise, and no times for single links."""
        routes = filter(None, (self.route(router, *ends) for ends in self.ends(count)))
        return pl.DataFrame(
            {
                "trip_id": str(number),
                "depart": (depart := MONDAY + self.rng.uniform(0, days * DAY_S)),
                "duration_s": self.seconds(route, depart) * self.rng.lognormal(0, 0.15),
                "links": self.network.links["link_id"][route.links].to_list(),
                "start_offset_m": max(self.network.length_m[route.links[0]] - route.metres[0], 0.0),
                "end_offset_m": min(float(self.network.length_m[route.links[-1]]), route.metres[-1]),
            }
            for number, route in enumerate(routes)
        )


def before_and_after(extract, folder, trips, days, queries, seed=0):
    """dseta learns from trips, and exports the next morning's rush hour, which OSRM is then asked about.

    Returns [before and after, fresh routes, OSRM's seconds and the true ones].
    """
    router, truth = Osrm(extract, folder), Truth(extract, np.random.default_rng(seed))
    history, midnight = events_of(truth.network, ZONE, truth.trips(router, trips, days)), MONDAY + days * DAY_S
    snapshot = learned_by(truth.network, ZONE, history, midnight + 4 * HOUR_S, LearningSettings(model="link-sum"))
    model, speeds, at = folder / "model.safetensors", folder / "speeds.csv", midnight + 8.5 * HOUR_S
    model.write_bytes(snapshot.checkpoint_payload())
    flags = "--model-file", model, "--format", "osrm", "--at", at, "--out", speeds
    CliRunner().invoke(app, ["export", "speeds", *map(str, flags)], catch_exceptions=False)

    fresh = truth.ends(queries)
    before = [truth.route(router, *ends) for ends in fresh]
    router.customize(speeds)
    after = [truth.route(router, *ends) for ends in fresh]
    pairs = [pair for pair in zip(before, after, strict=True) if all(pair)]
    return np.array([[(route.osrm_s, truth.seconds(route, at)) for route in each] for each in zip(*pairs, strict=True)])
