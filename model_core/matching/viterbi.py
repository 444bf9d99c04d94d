"""The hidden Markov model of DAGRN §2.1.2: the likeliest places of a trace's fixes, and where the trace breaks.

Probabilities are kept as costs, in metres of driving, so the likeliest route is the cheapest.
"""

import math
from enum import IntEnum

import numpy as np

from dseta.model_core.arrays import Floats
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.matching.cleaning import distance, is_spike, leave_parking
from dseta.model_core.matching.roads import RADIUS_M, Roads, find_nearby
from dseta.model_core.matching.search import Workspace, advance

SPACING = 1.5  # a fix within this many times the noise of the last one says nothing new about the route
DRIFT_M = 200.0  # a receiver's error fades over this distance
SKIP_M = 250.0  # the cost of taking a fix for an outlier, besides going there and back
STOP_S = 600.0  # a longer stay ends the trip
LOST_S = 60.0  # several fixes in a row that fit no route are skipped for at most this long
# A silence is bridged unless, at a town's speed, it leaves too much time unexplained.
TOWN_SPEED_MS, UNEXPLAINED_S, LONGEST_GAP_S = 8.0, 300.0, 900.0
LONGEST_TRIP_S = 43_200.0


class Break(IntEnum):
    """Why a trip ends."""

    NONE = 0
    OFF_MAP = 1
    NO_ROUTE = 2
    GAP = 3
    STOP = 4
    TOO_LONG = 5
    TOO_FAST = 6


@kernel
def follow(roads: Roads, work: Workspace, fixes: Floats, start: int, stop: int, noise_m: float) -> tuple[int, int, int]:
    """Match from fix `start` until the trace breaks.

    Returns the last state of the likeliest route (-1 for none), the fix at which to go on, and the `Break`.
    """
    states, candidates, marks = work.states, work.candidates, work.marks
    work.counts[1] = 0
    first = end = 0  # the states of `anchor`, the last fix that was weighed
    anchor = heard = start  # `heard` is the last fix that the best route explains
    missed, cause = 0, Break.NONE
    for fix in range(leave_parking(fixes, start, stop), stop):
        x, y, time = fixes[fix, 0], fixes[fix, 1], fixes[fix, 2]
        moved = distance(fixes, anchor, fix) if end else 0.0
        if end:
            silence = time - fixes[heard, 2]
            if missed > 1 and silence > LOST_S:
                break
            if silence > min(UNEXPLAINED_S + moved / TOWN_SPEED_MS, LONGEST_GAP_S):
                cause = cause if missed else Break.GAP
                break
            if moved < SPACING * noise_m and time - fixes[anchor, 2] > STOP_S:
                cause = Break.STOP
                break
            if time - states[0].time > LONGEST_TRIP_S or 2 * end > len(states) or 2 * work.counts[1] > len(work.steps):
                cause = Break.TOO_LONG
                break
            if moved < SPACING * noise_m and fix < stop - 1:
                heard = heard if missed else fix
                continue
        if is_spike(fixes, fix, start, stop):
            continue
        count = find_nearby(roads, x, y, RADIUS_M, candidates, marks)
        if not count:
            missed, cause = missed + 1, Break.OFF_MAP
            continue

        # Close fixes share their error, so each counts for less; and a wrong turn takes more of them to show.
        weight = min(20 + 0.2 * moved, 100.0) if end else 30.0
        beam = noise_m * (10 + 100 / (1 + ((time - fixes[anchor, 2]) / 15) ** 2)) if end else 300.0
        skip = SKIP_M + 2 * moved
        for i in range(count):
            candidate = candidates[i]
            candidate.fix, candidate.time, candidate.previous = fix, time, -1
            candidate.misfit = weight * _huber(math.sqrt(candidate.squared) / noise_m)
            # A route may start at the first fix, or at the second if the first is the outlier.
            candidate.cost = candidate.misfit + (np.inf if first else skip if end else 0.0)
        if end:
            advance(roads, work, first, end, x, y, time, max(beam, 1000 + 2 * moved), beam)
        best = np.inf
        for i in range(count):
            marks[candidates[i].link].slot = -1
            if candidates[i].cost < np.inf:
                candidates[i].cost += (
                    weight / 2 * _huber(2 * _track_drift(states, candidates, i, x, y, moved) / noise_m)
                )
                best = min(best, candidates[i].cost)
        if not end and missed > 1:
            return -1, fix, Break.OFF_MAP.value
        if best <= skip or not end:
            heard, missed, cause = fix, 0, Break.NONE
        else:
            missed, cause = missed + 1, Break.NO_ROUTE

        lowest, top = min(best, skip), end
        for i in range(count):
            if candidates[i].cost < best + beam:
                states[top] = candidates[i]
                states[top].cost -= lowest
                top += 1
        for i in range(first, end):  # the routes that skip this fix
            if states[i].cost + skip <= lowest + 2 * SKIP_M:
                states[top] = states[i]
                states[top].cost += skip - lowest
                top += 1
        first, end, anchor = end, top, fix
    else:
        if end and missed == 1:  # an outlier at the very end
            heard, cause = stop - 1, Break.NONE

    last = -1
    for i in range(first, end):
        if last < 0 or states[i].cost < states[last].cost:
            last = i
    if cause in (Break.OFF_MAP, Break.NO_ROUTE) and last >= 0 and states[last].squared > noise_m**2:
        last = states[last].previous  # that fix was on an unmapped road already
    return last, heard + 1 if end else stop, cause.value


@kernel
def _huber(z: float) -> float:
    """Gaussian near the road, and more forgiving far from it."""
    return z * z / 2 if z < 1 else z - 0.5


@kernel
def _track_drift(states: Floats, candidates: Floats, i: int, x: float, y: float, moved: float) -> float:
    """How far candidate `i` is from the fix, less the error that the receiver showed on the way there.

    A trace that runs at a steady 20 m beside one road is likelier on that one than on a nearer one that it crosses.
    """
    candidate = candidates[i]
    drift_x = drift_y = 0.0
    if candidate.previous >= 0:
        kept = math.exp(-moved / DRIFT_M)
        drift_x, drift_y = kept * states[candidate.previous].drift_x, kept * states[candidate.previous].drift_y
    apart = math.sqrt(candidate.squared) + 1e-3
    east, north = (x - candidate.x) / apart, (y - candidate.y) / apart
    surprise: float = apart - drift_x * east - drift_y * north  # only an error across the road can be seen
    candidate.drift_x, candidate.drift_y = drift_x + surprise / 2 * east, drift_y + surprise / 2 * north
    return abs(surprise)
