"""Every origin to every destination: the model's ETA for the quickest way between each two."""

from dataclasses import replace

import numpy as np

from dseta.model_core.arrays import Floats
from dseta.model_core.events.records import Question, Routes
from dseta.model_core.matching.snapping import snap
from dseta.model_core.releases.snapshot import ANSWERS, Snapshot
from dseta.model_core.routing.router import neighbours_first, quickest
from dseta.model_core.routing.sweeps import LANES

CELLS_AT_ONCE = 12_000  # or so, which bounds the memory that their routes take


def matrix(snapshot: Snapshot, query: Routes, origins: Floats, destinations: Floats) -> Floats:
    """[origins, destinations, ANSWERS], NaN where there is no way. `query` gives the departure and the context."""
    network, profile = snapshot.network, snapshot.release.profiles.driven
    ends, order = snap(network, destinations), neighbours_first(network, profile, snap(network, origins))
    query = replace(query, points=None, question=np.array([Question.POINTS], np.int8))
    cells = np.empty((len(origins), len(destinations), len(ANSWERS)))
    at_once = max(CELLS_AT_ONCE // len(destinations), 1)
    at_once = at_once // LANES * LANES or at_once
    for rows in np.split(order, range(at_once, len(order), at_once)):
        starts, depart = snap(network, origins[rows]), query.depart.repeat(len(rows))
        ways = quickest(snapshot.traffic, profile, starts, ends, depart, to_all=True)
        if len(ways.links) > len(network) and query.depart[0] >= snapshot.clock:  # cheaper than to encode each route
            snapshot = snapshot.warmed(query.depart[0])
        routes = query.take(np.zeros(len(rows) * len(destinations), np.int64)).along(ways)
        cells[rows] = snapshot.predict(routes).reshape(len(rows), len(destinations), -1)
    return cells
