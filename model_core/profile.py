"""The weekly profile: each link's usual time at each time of the week, in factors that stay small for a large city."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from model_core.arrays import Array, Floats, Ints, kernel
from model_core.calendar import WEEK_SLOTS
from model_core.network import Network
from model_core.route_shape import TURNS
from model_core.week import KNOTS

PER_LINK = ("feed", "correction", "delay_s")


@dataclass(frozen=True, eq=False)
class Profile:
    """Paces are logarithms of seconds per metre. Each term adds to the pace at the speed limit, so zeros are a profile."""

    # What the traffic feed usually reads.
    feed: Floats  # [links, KNOTS]
    feed_curve: Floats  # [WEEK_SLOTS]
    # How trips differ from that.
    correction: Floats  # [links, KNOTS]
    delay_s: Floats  # [links] at the link's end
    trip_curve: Floats  # [WEEK_SLOTS]
    overhead_s: Floats  # for each kind of turn, and last for the trip itself
    trips: Ints  # [1] how many trips it was fitted to

    @classmethod
    def blank(cls, network: Network) -> Self:
        """Speed limits, slowed as town traffic is."""
        return cls(
            feed=np.zeros((len(network), KNOTS.shape[1]), np.float32),
            feed_curve=np.full(WEEK_SLOTS, 0.45, np.float32),
            correction=np.zeros((len(network), KNOTS.shape[1]), np.float32),
            delay_s=np.zeros(len(network), np.float32),
            trip_curve=np.zeros(WEEK_SLOTS, np.float32),
            overhead_s=np.array([0.3, 4, 3, 12, 20], np.float32),
            trips=np.zeros(1, np.int64),
        )

    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def covering(self, network: Network) -> "Profile":
        """With rows for the links that the network has gained."""

        def padded(table: Floats) -> Floats:
            return np.concatenate([table, np.zeros((len(network) - len(table), *table.shape[1:]), np.float32)])

        return replace(self, **{name: padded(getattr(self, name)) for name in PER_LINK})

    def feed_pace(self, network: Network, links: Ints, week_slots: Ints) -> Floats:
        """What a reading of each link at each time is expected to say."""
        usual = network.free_pace[links] + self.feed_curve[week_slots]
        return np.asarray(usual + _between_knots(self.feed, links, KNOTS, week_slots))

    def trip_pace(self, network: Network, links: Ints, week_slots: Ints, feed_pace: Floats) -> Floats:
        """How slowly a trip usually covers each link, with the wait at its end."""
        pace = (
            np.exp(feed_pace + _between_knots(self.correction, links, KNOTS, week_slots))
            + self.delay_s[links] / network.length_m[links]
        )
        return np.asarray(np.log(pace) + self.trip_curve[week_slots])

    def route_overhead_s(self, measures: Floats) -> Floats:
        return np.asarray((measures[:, :TURNS] * self.overhead_s[:TURNS]).sum(axis=1) + self.overhead_s[TURNS])


@kernel
def _between_knots(table: Floats, links: Ints, knots: Floats, week_slots: Ints) -> Floats:
    values = np.zeros(len(links), np.float32)
    for i, link in enumerate(links):
        for knot in range(table.shape[1]):
            values[i] += table[link, knot] * knots[week_slots[i], knot]
    return values
