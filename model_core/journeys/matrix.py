"""Every origin to every destination: one search from each origin, and the model's ETA for each way that it finds."""

from dataclasses import replace

import numpy as np

from dseta.model_core.arrays import Floats
from dseta.model_core.events.records import Question, Routes
from dseta.model_core.matching.snapping import snap
from dseta.model_core.releases.snapshot import ANSWERS, Snapshot
from dseta.model_core.routing.router import quickest

CELLS_AT_ONCE = 10_000  # which bounds the memory that their routes take


def matrix(snapshot: Snapshot, query: Routes, origins: Floats, destinations: Floats) -> Floats:
    """[origins, destinations, ANSWERS], NaN where there is no way. `query` gives the departure and the context."""
    network, ends, parts = snapshot.network, snap(snapshot.network, destinations), []
    for some in np.array_split(origins, min(len(origins), len(origins) * len(destinations) // (CELLS_AT_ONCE + 1) + 1)):
        depart = query.depart.repeat(len(some))
        ways = quickest(
            snapshot.traffic, snapshot.release.profiles.driven, snap(network, some), ends, depart, to_all=True
        )
        if len(ways.links) > len(network) and query.depart[0] >= snapshot.clock:  # cheaper than to encode each route
            snapshot = snapshot.warmed(query.depart[0])
        cells = np.zeros(len(some) * len(destinations), np.int64)
        routes = replace(query, points=None, question=np.array([Question.POINTS], np.int8)).take(cells)
        parts.append(snapshot.predict(routes.along(ways)))
    return np.concatenate(parts).reshape(len(origins), len(destinations), len(ANSWERS))
