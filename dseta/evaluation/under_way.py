"""Test trips with link times, asked about again on their way: the time left, and two simpler ways to get it."""

from dataclasses import replace

import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats, flatten
from dseta.model_core.events.calendar import HOUR_S
from dseta.model_core.events.fields import START
from dseta.model_core.events.records import Question, Routes, Ways
from dseta.model_core.journeys import along
from dseta.model_core.journeys.answers import answer_journeys
from dseta.model_core.journeys.time_left import rerouted
from dseta.model_core.matching.snapping import places_at, point_of
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.routing.questions import Logged, has_links, routes_for
from dseta.model_core.settings import Ask
from dseta.model_core.validation.journeys import Journey

SHARES = 0.25, 0.5, 0.75  # of the distance driven
MOST_TRIPS = 6000  # spread over the test


class UnderWay:
    def __init__(self, tested: pl.DataFrame, ask: Ask | None, network: Network) -> None:
        timed = tested.drop_nulls("link_times_s") if network.drawn else tested.clear()
        self._trips, self._ask = timed.gather_every(len(timed) // MOST_TRIPS + 1), ask
        self._moments = pl.concat(_moments(self._trips, network, share) for share in SHARES) if len(timed) else None
        self._answered: list[pl.DataFrame] = []

    def answer(self, snapshot: Snapshot, hour: int) -> None:
        """For the moments of the hour that ends then."""
        if self._moments is None:
            return
        moments = self._moments.filter(pl.col("now").is_between(hour - HOUR_S, hour, closed="left"))
        if moments.is_empty():
            return
        logged = Logged.of(self._trips[moments["row"]], snapshot.network)
        routes = routes_for(logged, logged.asked(self._ask), snapshot.traffic, snapshot.release.profiles.driven)
        if len(rows := np.flatnonzero(has_links(routes))):
            moments, routes = (
                moments[rows],
                replace(routes.take(rows), depart=moments["now"].to_numpy(writable=True)[rows]),
            )
            self._answered.append(_answered(snapshot, moments, routes))

    def answers(self, trips: pl.DataFrame) -> pl.DataFrame:
        """`trips` have their first answers."""
        if not self._answered:
            return pl.DataFrame()
        answered = pl.concat(self._answered).join(trips.select("trip_id", first_s="eta_s"), on="trip_id")
        return answered.with_columns(scaled_s=pl.col("first_s") * pl.col("rest")).drop_nulls().drop_nans()


def _moments(trips: pl.DataFrame, network: Network, share: float) -> pl.DataFrame:
    """When and where each trip had driven this share of its route."""
    routes, link_times_s = Routes.of(trips), flatten(trips["link_times_s"])[0].astype(float)
    metres, first, stop = (
        shape_of(routes, network).share * network.length_m[routes.links],
        routes.offsets[:-1],
        routes.offsets[1:],
    )
    passed_m, passed_s = (np.append(0, np.cumsum(each + 1e-6, dtype=float)) for each in (metres, link_times_s))
    mark_m = passed_m[first] + share * (passed_m[stop] - passed_m[first])
    at, duration_s = np.searchsorted(passed_m, mark_m).clip(first + 1, stop) - 1, trips["duration_s"].to_numpy()
    elapsed_s = (
        duration_s * (np.interp(mark_m, passed_m, passed_s) - passed_s[first]) / (passed_s[stop] - passed_s[first])
    )
    into_m = mark_m - passed_m[at] + np.nan_to_num(routes.numbers[:, START]) * (at == first)
    lon, lat = point_of(network, places_at(routes.links[at], into_m / network.length_m[routes.links[at]]).places).T
    columns = {"now": routes.depart + elapsed_s, "elapsed_s": elapsed_s, "left_s": duration_s - elapsed_s}
    return trips.select("trip_id", row=pl.row_index(), share=share, lon=lon, lat=lat, **columns).drop_nans()


def _answered(snapshot: Snapshot, moments: pl.DataFrame, routes: Routes) -> pl.DataFrame:
    journeys = [Journey(position=(lon, lat), elapsed_s=s) for lon, lat, s in moments["lon", "lat", "elapsed_s"].rows()]
    answers = [each if isinstance(each, dict) else {} for each in answer_journeys(snapshot, routes, journeys)]
    left = pl.DataFrame(answers, dict.fromkeys(("eta_s", "p10_s", "p90_s", "distance_m"), pl.Float64))
    rest = left["distance_m"] / snapshot.predict(routes)[:, 3]
    new_trip_s = _as_new_trips(snapshot, routes, moments["lon", "lat"].to_numpy(), moments["share"].to_numpy())
    return moments.select("trip_id", "share", "left_s", rest=rest, new_trip_s=new_trip_s).hstack(left)


def _as_new_trips(snapshot: Snapshot, routes: Routes, position: Floats, share: Floats) -> Floats:
    """The ETA of the rest of each route; or from its position to its end, where the trip has left it."""
    heading = np.full(len(routes), np.nan)
    done_m = along.locate(snapshot.network, routes, position, heading, np.zeros(len(routes)), share.astype(float))
    rest, on = rerouted(snapshot, routes, position, heading), np.flatnonzero(~np.isnan(done_m))
    rest = replace(rest, question=np.where(np.isnan(done_m), np.int8(Question.POINTS), routes.question))
    if len(on):
        halves = Ways.joined([along.pieces(snapshot.network, routes[at : at + 1], done_m[at : at + 1]) for at in on])
        twice = routes.take(on.repeat(2)).with_ways(np.arange(2 * len(on)), halves)
        rest = rest.with_ways(on, twice.take(np.arange(1, len(twice), 2)).ways())
    return snapshot.predict(rest)[:, 0]
