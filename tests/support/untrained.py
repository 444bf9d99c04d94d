"""Answers from a map alone."""

from zoneinfo import ZoneInfo

import numpy as np

from dseta.model_core.accuracy.calibration import Calibration
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.releases.release import Release
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.traffic.live import LiveTraffic
from dseta.serving.predictor import Served
from tests.support.roads import START, degrees

UTC = ZoneInfo("UTC")


def untrained(network):
    return Snapshot(Release.untrained(network), LiveTraffic.empty(network, Calendar.of(UTC)), Calibration(), START)


def answers(snapshot, *queries):
    return Served(snapshot, np.inf).answer(queries)


def between(origin, destination, **more):
    """A query for two places, given in metres."""
    return {"origin": degrees(origin).tolist(), "destination": degrees(destination).tolist(), **more}
