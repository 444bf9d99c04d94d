"""Which hours are too unusual to learn from, and when the unusual has lasted long enough to be the norm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dseta.model_core.arrays import Array
from dseta.model_core.events.calendar import DAY_S, HOUR_S
from dseta.model_core.events.records import SLOT_S
from dseta.model_core.traffic.live import LiveTraffic
from dseta.model_core.traffic.trust import BAND, UNIT_JUMP, Shock
from dseta.model_core.training.history import Segment

FEWEST_VOTES = 5
# Until a profile has seen the week, a lesser shock may be only a rush hour that is new to it.
YOUNG_S, YOUNG_BAND = 6 * DAY_S, np.log(2.5)
LASTING_S, LASTING_SHARE = 2 * DAY_S, 2 / 3


@dataclass(frozen=True)
class Findings:
    """What the vote made of one hour."""

    level: float
    feed_contradicted: bool
    distrusted: Array  # the votes, if they are more than a stray few

    @classmethod
    def of(cls, traffic: LiveTraffic, end: int) -> Self:
        votes = traffic.journals["drivers_votes"].since(end - HOUR_S)
        votes = votes[votes["known"] <= end // 60]
        distrusted = votes[votes["weight"] == 0]
        distrusted = distrusted if len(distrusted) >= max(FEWEST_VOTES, len(votes) / 10) else distrusted[:0]
        if 2 * len(distrusted) > len(votes) and (abs(distrusted["value"]) >= UNIT_JUMP).all():
            return cls(float(np.median(distrusted["value"])), False, distrusted[:0])
        if (shocks := traffic.shocks(np.arange(end, end - HOUR_S, -SLOT_S, dtype=float))) is None:
            return cls(0, False, distrusted)
        shocked = abs(levels := shocks[:, Shock.LEVEL]) > BAND[0]
        # For most of the hour, since a feed that is right still lags the end of a storm.
        contradicted = bool(((shocks[:, Shock.BLINDNESS] > 0.5) & (levels == 0)).mean() > 0.5)
        return cls(float(np.median(levels[shocked])) if shocked.any() else 0, contradicted, distrusted)

    def marked(self, segment: Segment, stored_s: float) -> Segment:
        """`stored_s` is the span of time that the profile has seen."""
        level = self.level if stored_s >= YOUNG_S or abs(self.level) > YOUNG_BAND else 0
        found = replace(segment, level=segment.level + level, feed_contradicted=self.feed_contradicted)
        return replace(found, quarantined=bool(level))


def lasting_level(segments: Sequence[Segment], now: float) -> float:
    """The level that most of the last days' hours share, or 0. A change of unit needs most of all the hours."""
    hours = [segment for segment in segments if segment.trips]
    for among, most in (([each for each in hours if each.end > now - LASTING_S], UNIT_JUMP), (hours, np.inf)):
        for sign in (1, -1):
            levels = [each.level for each in among if each.quarantined and 0 < sign * each.level < most]
            if len(levels) > LASTING_SHARE * len(among):
                return float(np.median(levels))
    return 0


def rebased(segment: Segment, norm: float) -> Segment:
    """With `norm` as the usual level. Its examples are to be made anew, from trips that are scaled to that."""
    if abs(level := segment.level - norm) > BAND[1] or not segment.level:
        return replace(segment, level=level, examples=None)
    return replace(segment, quarantined=False, level=0, examples=None)
