"""What to believe when trips stray far from their usual times.

Each arrived trip is a vote, for its slowdown against the weekly profile. Many vehicles that agree are the truth,
however surprising: that is a shock. No one source outvotes the rest, and a feed that the vote contradicts is set aside.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dseta.model_core.arrays import Array, Flags, Floats
from dseta.model_core.events.records import SLOT_S
from dseta.model_core.traffic.journal import ENTRY, SLOT_MIN

# These and the slowdowns are logarithms.
BAND = 0.2, 0.3  # the models follow what lies below it; through it, a shock takes over from them
UNIT_JUMP = np.log(20)  # minutes for seconds is a factor of 60, and no jam comes near that
LOUDEST = 0.6  # a vote counts for no more than this, so one wild trip is no shock
FEED_LEANS = 0.05  # a feed that claims this much has noticed
USUAL_SCATTER = 0.17  # of votes around their median

WINDOW_MIN = 240
HALF_LIFE_TRIPS, HALF_LIFE_MIN = 8, 10  # of a vote: the longer of the two
PRIOR_VOTES = 2  # that all is as usual
ANNULLING = -1  # in place of a vote's weight
SURGE, SURGE_TRIPS = 10, 3  # a source surges past this many times its recent trips a slot, and this many more


class Shock(IntEnum):
    """How it changes an answer. Each is 0 on an ordinary day."""

    LEVEL = 0  # the slowdown
    BLINDNESS = 1  # the share of the live inputs that is withheld, since no model has seen their like
    WIDENING = 2  # of the interval


class _Tally(NamedTuple):
    votes: Array
    weights: Floats
    level: float


def vote(earlier: Array, arrived: Array, shocked: bool, feed: Callable[[Floats], Floats]) -> tuple[Array, Array]:
    """The arrived votes, with weight 0 where one is distrusted; and an entry for each `Shock` while there is one.

    A vote is a journal entry with its source as the key, or 0, and the slot of its departure. `shocked` says whether
    the last slot had a shock, and `feed` gives the slowdown of the whole city by the feed, at some times.
    """
    votes, shocks = np.concatenate([earlier, arrived]), []
    known = votes["known"].copy()
    minutes = np.unique(arrived["known"])
    for minute, claim in zip(minutes.tolist(), feed(minutes * 60.0).tolist(), strict=True):
        first, start, stop = np.searchsorted(known, [minute - WINDOW_MIN, minute - 1, minute], "right").tolist()
        votes["weight"][start:stop] = _trusted(votes[start:stop], _counted(votes[first:start]), minute)
        if len(counted := _counted(votes[first:stop])):
            shock = _shock(_tally(counted, minute), claim, feed)
            if shocked or any(shock):
                shocks += [(part, minute, minute // SLOT_MIN - 1, shock[part], 1) for part in Shock]
            shocked = any(shock)
    return votes[len(earlier) :], np.array(shocks, ENTRY)


def annulment(time: float) -> tuple[Array, Array]:
    """A vote and a shock that void those of the trips that have left by now: their profile has been replaced."""
    minute, slot = int(time // 60), int(time // SLOT_S)
    votes, shocks = [(0, minute, slot, 0, ANNULLING)], [(part, minute, slot - 1, 0, 1) for part in Shock]
    return np.array(votes, ENTRY), np.array(shocks, ENTRY)


def _counted(votes: Array) -> Array:
    """A trip that was reported hours after it left says nothing of the present."""
    prompt = votes["known"] - votes["slot"] * SLOT_MIN <= WINDOW_MIN
    since = votes["slot"][votes["weight"] == ANNULLING].max(initial=0)
    return np.asarray(votes[(votes["weight"] > 0) & prompt & (votes["slot"] >= since)])


def _trusted(arrived: Array, earlier: Array, minute: int) -> Flags:
    """All but those in another unit, and those of a source that surges and disagrees with what came before it."""
    trusted: Flags = abs(arrived["value"]) < UNIT_JUMP
    if len(arrived) <= SURGE_TRIPS or not len(earlier):
        return trusted
    sources, counts = np.unique(arrived["key"], return_counts=True)
    for source, count in zip(sources[counts > SURGE_TRIPS], counts[counts > SURGE_TRIPS], strict=True):
        lately = np.count_nonzero(earlier["key"][earlier["known"] >= minute - 60] == source) * SLOT_MIN / 60
        if count > SURGE * lately + (SURGE_TRIPS if source else SURGE * SURGE_TRIPS):
            own, level = arrived["key"] == source, _tally(earlier, minute).level
            off = np.median(arrived["value"][own]) - level
            if abs(off) > BAND[0] + LOUDEST / count**0.5:
                # Trips that name no driver are many sources, of which the sound ones go on as before.
                trusted &= ~own | ((source == 0) & ((arrived["value"] - level) / off < 0.5))
    return trusted


def _tally(votes: Array, minute: int) -> _Tally:
    later = len(votes) - np.searchsorted(votes["known"], votes["known"], "right")
    half_lives = later / max(HALF_LIFE_TRIPS, int((votes["known"] > minute - HALF_LIFE_MIN).sum()))
    votes, weights = votes[half_lives < 6], np.exp2(-half_lives[half_lives < 6])
    counts = np.bincount(sources := np.unique(votes["key"], return_inverse=True)[1])[sources]
    weights *= np.where(votes["key"] == 0, 1, (1 + np.log(counts)) / counts)
    return _Tally(votes, weights, _quantile(votes["value"], weights))


def _shock(tally: _Tally, claim: float, feed: Callable[[Floats], Floats]) -> tuple[float, float, float]:
    votes, weights, level = tally
    total, contradiction = weights.sum(), 0.0
    if agreement := _beyond_band(weights @ votes["value"].clip(-LOUDEST, LOUDEST) / (total + PRIOR_VOTES)):
        # An incident that many trips escape is left to the models, the more so if a feed tells them where it is.
        most = _quantile(np.sign(level) * votes["value"], weights, 0.3)
        agreement *= _beyond_band(max(most + (0 if claim * np.sign(level) > FEED_LEANS else BAND[1] - BAND[0]), 0))
    if _beyond_band(claim) and total > PRIOR_VOTES:
        told = _quantile(feed(votes["slot"] * float(SLOT_S)), weights)  # as these trips left
        contradiction = _beyond_band(claim) if abs(told) > BAND[0] and level / told < 0.4 else 0.0
    if not agreement:
        return 0.0, contradiction, 0.0
    # While the level moves, the votes from before and after scatter widely.
    scatter = weights @ abs(votes["value"] - level) / total / USUAL_SCATTER
    return agreement * level, max(agreement, contradiction), agreement * float(np.log(np.clip(scatter, 1.15, 2.5)))


def _beyond_band(slowdown: float) -> float:
    """From 0 to 1."""
    return min(max((abs(slowdown) - BAND[0]) / (BAND[1] - BAND[0]), 0.0), 1.0)


def _quantile(values: Floats, weights: Floats, share: float = 0.5) -> float:
    order = np.argsort(values, kind="stable")
    below = weights[order].cumsum()
    return float(values[order[np.searchsorted(below, share * below[-1])]])
