"""What readings and arrived trips add to the journals of live traffic."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from dseta.model_core.arrays import Array, Flags, Floats, Ints
from dseta.model_core.events.calendar import DAY_S
from dseta.model_core.events.fields import DRIVER
from dseta.model_core.events.records import SLOT_S, Routes
from dseta.model_core.roads.network import pace_of
from dseta.model_core.roads.places import places
from dseta.model_core.roads.route_shape import end_shares
from dseta.model_core.traffic import districts
from dseta.model_core.traffic.journal import ENTRY, entries_of
from dseta.model_core.traffic.live import CITY, Entries, LiveTraffic, driver_keys
from dseta.model_core.traffic.profile import Profile
from dseta.model_core.traffic.profile_fit import reading_weights
from dseta.model_core.traffic.trust import BAND, UNIT_JUMP, WINDOW_MIN, Shock, annulment, vote

P10_TO_P90 = 2.56  # in standard deviations
WILD = np.log(3)  # one trip that far off says more about its own stops than about the roads


@dataclass(frozen=True)
class Arrivals:
    """Trips that have ended, each on one route."""

    routes: Routes
    known: Floats
    duration_s: Floats

    def take(self, rows: Ints) -> Arrivals:
        return Arrivals(self.routes.take(rows), self.known[rows], self.duration_s[rows])

    def entries(self, values: Floats) -> Array:
        """One for each, under its driver and the slot of its departure."""
        entries = np.ones(len(values), ENTRY)
        entries["key"], entries["value"] = driver_keys(self.routes.labels), values
        entries["known"], entries["slot"] = self.known // 60, self.routes.depart // SLOT_S
        return entries


def feed_entries(traffic: LiveTraffic, readings: pl.DataFrame, profile: Profile) -> Entries:
    """What `readings` add. A link keeps its pace, so that it can be set against any later profile."""
    if readings.is_empty():
        return {}
    links, slots, known = (readings[name].to_numpy(writable=True) for name in ("link", "slot", "time"))
    pace, weights = pace_of(readings["speed_kmh"].to_numpy()), reading_weights(readings["flow"].to_numpy())
    slowdown = pace - profile.paces(traffic.network, links, traffic.calendar.week_slots(slots * float(SLOT_S)))[0]
    # An area's pace is that of its metres, so a run of tiny links does not outvote a long one.
    metres = weights * np.minimum(traffic.network.length_m[links], 200) / 100
    areas = entries_of(places(traffic.network).area[links], known, slots, slowdown, metres)
    return {"link_feed": entries_of(links, known, slots, pace, weights), "area_feed": _with_city(areas)}


def trip_entries(traffic: LiveTraffic, trips: Arrivals, link_sum_s: Floats) -> Entries:
    """How much slower each trip was than its link-time sum, noted along its route and for its driver."""
    routes, known, duration_s = trips.routes, trips.known, trips.duration_s
    slowdown = np.log(duration_s / link_sum_s)
    slots = ((routes.depart + duration_s - 1) // SLOT_S).astype(np.int64)
    # What a shock explains would otherwise linger here after it.
    weights = np.maximum((abs(slowdown) < WILD) * traffic.sight(known), 1e-3)
    slowdown = np.clip(slowdown, -0.7, 0.7)
    owner = np.repeat(np.arange(len(routes)), np.diff(routes.offsets))
    metres = end_shares(routes, traffic.network) * traffic.network.length_m[routes.links] + 1e-3
    part = metres / np.add.reduceat(metres, routes.offsets[:-1])[owner]
    along = known[owner], slots[owner], slowdown[owner]
    where = places(traffic.network)
    areas = entries_of(where.area[routes.links], *along, weights[owner] * part)
    driven = routes.labels[:, DRIVER] != 0
    return {
        "link_trips": entries_of(routes.links, *along, weights[owner]),
        "area_trips": _with_city(areas),
        "corridor_trips": entries_of(where.corridor[routes.links], *along, weights[owner] * part),
        "city_trips": entries_of(np.zeros_like(slots), known, slots, slowdown, weights),
        "drivers": entries_of(
            *(column[driven] for column in (driver_keys(routes.labels), known, slots, slowdown, weights))
        ),
    }


def vote_entries(traffic: LiveTraffic, trips: Arrivals, usual_s: Floats) -> tuple[Entries, Flags]:
    """What the trips say of the whole city, and which of them are trusted."""
    votes = trips.entries(np.log(trips.duration_s / usual_s))
    order, trusted = np.lexsort([votes[name] for name in ("value", "key", "known")]), np.empty(len(votes), bool)
    first = 60.0 * votes["known"].min()
    earlier, shock = traffic.journals["drivers_votes"].since(first - 60 * WINDOW_MIN), traffic.shocks(np.array([first]))
    votes, shocks = vote(earlier, votes[order], shock is not None and bool(shock.any()), partial(_by_feed, traffic))
    trusted[order] = (votes["weight"] > 0) | (abs(votes["value"]) >= UNIT_JUMP)  # quarantine sees to those
    return {"drivers_votes": votes, "shocks": shocks}, trusted


def annulling_entries(traffic: LiveTraffic, old: Profile, new: Profile, now: float) -> Entries:
    """Where a new profile has taken a shock in, or a rollback has taken it out again."""
    week_slots = traffic.calendar.week_slots(np.linspace(now, now + DAY_S, 1000))
    links = np.linspace(0, len(traffic.network) - 1, 1000, dtype=np.int32)
    before, after = (profile.paces(traffic.network, links, week_slots)[1].mean() for profile in (old, new))
    return dict(zip(("drivers_votes", "shocks"), annulment(now), strict=True)) if abs(after - before) > BAND[0] else {}


def error_entries(traffic: LiveTraffic, trips: Arrivals, outputs: Floats) -> Entries:
    """What trips say of parts of the city. `outputs` are a model's for them, without any shock."""
    heads = trips.entries(np.log(trips.duration_s) - outputs[:, 0])
    heads["weight"] = -np.exp(outputs[:, 1:].clip(-3, 1)).sum(axis=1) / P10_TO_P90
    if not len(sound := np.flatnonzero(abs(heads["value"]) < UNIT_JUMP)):
        return {}
    return {"drivers_errors": districts.evidence_of(traffic.network, trips.routes.take(sound), heads[sound])}


def district_entries(traffic: LiveTraffic, added: Array) -> Entries:
    """The shocks that are found as the `added` errors, which are the journal's latest, come in."""
    evidence, shocks = (traffic.since(name, 60.0 * added["known"][0]) for name in ("drivers_errors", "regions"))
    return {"regions": districts.scan(evidence, len(evidence) - len(added), shocks, partial(_city_level, traffic))}


def _by_feed(traffic: LiveTraffic, times: Floats) -> Floats:
    *_, lately, weight = traffic.read("area_feed", np.full(len(times), CITY, np.int32), times)
    return np.asarray(lately / (weight + 15))


def _city_level(traffic: LiveTraffic, times: Floats) -> Floats:
    shocks = traffic.shocks(times)
    return np.zeros(len(times), np.float32) if shocks is None else shocks[:, Shock.LEVEL]


def _with_city(areas: Array) -> Array:
    city = entries_of(np.full(len(areas), CITY), areas["known"] * 60.0, areas["slot"], areas["value"], areas["weight"])
    both = np.concatenate([areas, city])
    return both[np.argsort(both["known"], kind="stable")]
