"""The test trips: what each was told as it left, and the inputs behind that answer."""

import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.events.records import Routes, as_planned
from dseta.model_core.models.base import Model
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.traffic.inputs import Inputs, Link, link_time_sum


class Departures:
    """Inputs do not depend on the model, so any other model can be asked the same questions afterwards."""

    def __init__(self, tested: pl.DataFrame) -> None:
        """`tested` is in order of departure."""
        self._trips = as_planned(tested).with_columns(planned=pl.col("planned_links").is_not_null())
        self._routes = routes = Routes.of(self._trips)
        self._answers, self._versions = np.empty((len(routes), 3)), list[str]()
        self.inputs = Inputs.blank(routes)

    def answer(self, snapshot: Snapshot, count: int) -> None:
        """The next trips leave now."""
        first, stop = len(self._versions), len(self._versions) + count
        asked = snapshot.inputs(self._routes.take(np.arange(first, stop)))
        self._answers[first:stop] = snapshot.answer(asked)
        self._versions += [snapshot.version] * count
        self.inputs.of_links[self._routes.offsets[first] : self._routes.offsets[stop]] = asked.of_links
        self.inputs.of_routes[first:stop] = asked.of_routes

    def trips(self, network: Network) -> pl.DataFrame:
        eta_s, p10_s, p90_s = self._answers.T
        answers = {"eta_s": eta_s, "p10_s": p10_s, "p90_s": p90_s}
        return self._trips.with_columns(
            **answers, model_version=pl.Series(self._versions), **link_sums(network, self.inputs)
        )

    def eta_s(self, model: Model, calendar: Calendar, start: float = -np.inf, stop: float = np.inf) -> Floats:
        """What `model` would have said to those that left from `start` until `stop`."""
        rows = np.arange(*np.searchsorted(self._routes.depart, [start, stop]))
        inputs = self.inputs if len(rows) == len(self.inputs) else self.inputs.take(rows)
        return model.eta_s(inputs, calendar) if len(rows) else np.empty(0)


def link_sums(network: Network, inputs: Inputs) -> dict[str, Floats]:
    """The link-time sum, the same without live speeds, and the share of each route's links with a recent reading."""
    columns = []
    for part in inputs.pieces(1 << 20):
        share, offsets = shape_of(part.routes, network).share, part.routes.offsets
        usual = part.without_live(np.ones(len(part), bool))
        read = np.add.reduceat(part.of_links[:, Link.FEED_WEIGHT] > 0, offsets[:-1]) / np.diff(offsets)
        columns.append([link_time_sum(network, part, share), link_time_sum(network, usual, share), read])
    return dict(zip(("link_sum_s", "profile_s", "live_share"), np.hstack(columns), strict=True))
