"""The answers to journeys."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from dseta.model_core.accuracy.calibration import TAIL
from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.errors import QueryError
from dseta.model_core.events.records import Routes
from dseta.model_core.journeys.legs import Legs
from dseta.model_core.journeys.timing import Leg
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.traffic.carry_over import carried_routes
from dseta.model_core.validation.journeys import Journey

NO_WAY = "cannot be reached from the origin on the network's roads"
ON_TIME_S, MOST_TRIES = 1.0, 12
_TIMES = "eta_s", "p10_s", "p90_s"


def answer_journeys(
    snapshot: Snapshot, routes: Routes, journeys: Sequence[Journey]
) -> list[dict[str, Any] | QueryError]:
    """Where a journey has `arrive_by`, its route's departure is that time."""
    legs = Legs.of(snapshot, carried_routes(routes, snapshot.network), journeys)
    depart = routes.depart + [journey.since_depart_s for journey in journeys]
    good = np.array([row for row in range(len(routes)) if row not in legs.errors], np.int64)
    due = good[[journeys[row].arrive_by is not None for row in good]]
    depart[due] = departures(lambda rows, times: legs.timed(due[rows], times)[2], depart[due])
    timings, links, _ = legs.timed(good, depart[good])
    return [legs.errors.get(row) or _answer(legs, row, timings, links, depart[row]) for row in range(len(routes))]


def departures(arrivals: Callable[[Ints, Floats], Floats], arrive_by: Floats) -> Floats:
    """The whole seconds at which to leave. An ETA moves in steps; where no time is exact, bisection finds the step."""
    depart, rows = np.floor(arrive_by), np.arange(len(arrive_by))
    best, least_s = depart.copy(), np.full(len(rows), np.inf)
    early, late = np.full(len(rows), -np.inf), depart + 1
    for _ in range(MOST_TRIES):
        if not len(rows):
            break
        times = depart[rows]
        late_s = arrivals(rows, times) - arrive_by[rows]
        closer = abs(late_s) < least_s[rows]
        best[rows[closer]], least_s[rows[closer]] = times[closer], abs(late_s[closer])
        early[rows], late[rows] = np.where(late_s <= 0, (times, late[rows]), (early[rows], times))
        guess = np.floor(times - late_s)
        middle = np.floor((early[rows] + late[rows]) / 2)
        depart[rows] = np.where((early[rows] < guess) & (guess < late[rows]), guess, middle)
        rows = rows[(abs(late_s) > ON_TIME_S) & (late[rows] - early[rows] > 1)]
    return best


def _answer(
    legs: Legs, row: int, timings: Floats, links: dict[int, Ints], depart: float
) -> dict[str, Any] | QueryError:
    snapshot, journey, (first, stop) = legs.snapshot, legs.journeys[row], legs.offsets[row : row + 2].tolist()
    own, dwell_s = timings[first:stop], legs.dwell_s[first:stop]
    *_, distance_m, _, usual_s, model_s = totals = own.sum(axis=0).tolist()
    if not np.isfinite(sum(totals)):
        number = int(np.isfinite(own[:, Leg.ETA_S]).argmin())
        return QueryError(f"stops[{number}].at" if number < len(own) - 1 else "destination", NO_WAY)

    times = own[:, : Leg.DISTANCE_M]
    if journey.stops or journey.quantiles:
        levels = np.array([TAIL, 1 - TAIL, *(journey.quantiles or ())])
        spread = snapshot.calibration.distribution.of_sums(times, legs.routes.question[first:stop], levels)
        times = np.column_stack([times[:, 0].cumsum(), spread]) + (dwell_s.cumsum() - dwell_s)[:, None]
    asked = journey.quantiles is not None
    *stops, answer = (
        dict(zip(_TIMES, each, strict=False)) | ({"quantiles_s": each[3:]} if asked else {}) for each in times.tolist()
    )
    matched = legs.matched[row] * own[:, Leg.MATCHED_SHARE].min()
    answer |= {
        "distance_m": round(distance_m, 1),
        "matched_share": round(float(matched), 4),
        "model_version": snapshot.version,
    }
    if journey.stops is not None:
        answer["stops"] = stops
    if journey.arrive_by is not None:
        answer["depart"] = _like(journey.arrive_by, datetime.fromtimestamp(depart, snapshot.zone))
    if journey.explain:
        parts_s = {"usual": usual_s, "live": totals[Leg.ETA_S] - usual_s - model_s, "model": model_s}
        answer["parts_s"] = parts_s | ({"dwell": float(dwell_s.sum())} if stops else {})
        route = np.concatenate([links[at] for at in range(first, stop)])
        route = route[(route != 0) & (np.diff(route, prepend=-1) != 0)]  # two legs share the link of their stop
        answer["links"] = snapshot.network.links["link_id"].gather(route).to_list()
    return answer


def _like(given: object, time: datetime) -> object:
    """A number for a number, and text for text."""
    if isinstance(given, int | float | np.number):
        return time.timestamp()
    return time if isinstance(given, datetime) else time.isoformat()
