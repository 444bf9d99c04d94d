"""The test trips: what each was told as it left, and the inputs behind that answer."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.errors import InputError
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.models.base import Model
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.routing.questions import Logged, routes_for, with_routes
from dseta.model_core.settings import Ask
from dseta.model_core.traffic.inputs import Inputs, Link, link_time_sum

QUANTILES = np.array([0.5, 0.9, 0.95])  # that are scored


class Departures:
    """Inputs do not depend on the model, so any other model can be asked the same questions afterwards."""

    def __init__(self, tested: pl.DataFrame, ask: Ask | None, network: Network) -> None:
        """`tested` is in order of departure."""
        self._tested, self._logged = tested, Logged.of(tested, network)
        self._questions, self._left = self._logged.asked(ask), 0
        self._rows, self._inputs, self._answers = list[Ints](), list[Inputs](), list[Floats]()
        self._versions, self._quantiles = list[str](), list[Floats]()
        self._unblinded: dict[int, Inputs] = {}  # by position: a shock must not cost the peers their live speeds

    def answer(self, snapshot: Snapshot, count: int) -> None:
        """The next trips leave now. One whose ends have no way between them gets no answer."""
        rows, self._left = np.arange(self._left, self._left + count), self._left + count
        profile = snapshot.release.profiles.driven
        routes = routes_for(self._logged.take(rows), self._questions[rows], snapshot.traffic, profile)
        if len(found := np.flatnonzero(np.diff(routes.offsets))):
            self._rows.append(rows[found])
            self._inputs.append(snapshot.inputs(routes := routes.take(found)))
            if snapshot.traffic.sight(routes.depart).min() < 1:
                self._unblinded[len(self._versions)] = replace(snapshot, traffic=snapshot.traffic.unshocked()).inputs(
                    routes
                )
            self._answers.append(snapshot.answer(self._inputs[-1]))
            self._quantiles.append(
                snapshot.calibration.distribution.quantiles(self._answers[-1], routes.question, QUANTILES)
            )
            self._versions += [snapshot.version] * len(found)

    @cached_property
    def inputs(self) -> Inputs:
        """Once all have left."""
        if not self._inputs:
            raise InputError("no test trip has a way between its ends on this network")
        parts, self._inputs = self._inputs, []
        return Inputs.joined(parts)

    def trips(self, network: Network) -> pl.DataFrame:
        """With the routes that they were asked about."""
        routes = self.inputs.routes
        trips, (eta_s, p10_s, p90_s) = self._tested[np.concatenate(self._rows)], np.concatenate(self._answers).T
        sums = link_sums(network, self.inputs)
        for first, inputs in self._unblinded.items():
            for name, values in link_sums(network, inputs).items():
                sums[name][first : first + len(values)] = values
        return with_routes(trips, routes).with_columns(
            eta_s=eta_s,
            p10_s=p10_s,
            p90_s=p90_s,
            model_version=pl.Series(self._versions),
            **sums,
        )

    def quantiles(self) -> dict[float, Floats]:
        return dict(zip(QUANTILES.tolist(), np.concatenate(self._quantiles).T, strict=True))

    def eta_s(self, model: Model, calendar: Calendar, start: float = -np.inf, stop: float = np.inf) -> Floats:
        """What `model` would have said to those that left from `start` until `stop`."""
        rows = np.arange(*np.searchsorted(self.inputs.routes.depart, [start, stop]))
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
