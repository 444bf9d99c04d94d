import pytest

from dseta.model_core.events.records import Routes
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.traffic import ridge
from dseta.model_core.traffic.inputs import link_time_sum
from dseta.model_core.traffic.live import LiveTraffic
from dseta.model_core.training.cross_fit import fit_profile


def test_a_profile_too_large_for_doubles_fits_as_well(context, monkeypatch):
    trips = context.trips(context.segments)
    routes, traffic = Routes.of(trips), LiveTraffic.empty(context.network, context.calendar)
    shape = shape_of(routes, context.network)

    def link_sums_s():
        profile = fit_profile(context.network, context.calendar, context.history, context.segments)
        return link_time_sum(context.network, traffic.inputs(profile, routes, shape), shape.share)

    in_doubles = link_sums_s()
    monkeypatch.setattr(ridge, "MOST_IN_DOUBLES", 0)
    in_singles, duration_s = link_sums_s(), trips["duration_s"].to_numpy()
    assert 0 < abs(in_singles / in_doubles - 1).mean() < 0.01
    assert abs(in_singles - duration_s).mean() == pytest.approx(abs(in_doubles - duration_s).mean(), rel=0.01)
