"""The map of congestion, which stays light for a city of any size."""

from functools import lru_cache

import numpy as np

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.events.calendar import DAY_SLOTS
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.roads.network import Network
from dseta.model_core.traffic.inputs import link_seconds

CELLS = 250  # along the longer side; a city with more links than cells shows the fastest road in each
SIDE = 4000  # the drawing's units along that side
NIGHT = DAY_SLOTS + DAY_SLOTS // 8  # Tuesday at 03:00


@lru_cache(maxsize=1)
def drawn_links(network: Network) -> tuple[Ints, Ints]:
    """The links to draw, the faster roads last, and four points of each: [links, 4, 2], with y downwards."""
    links = np.flatnonzero(network.open & network.ends.any(axis=(1, 2))).astype(np.int32)
    if not len(links):
        return links, np.empty((0, 4, 2), np.int32)
    # A few far links, such as a ferry's, must not shrink the rest.
    low, high = np.quantile(network.ends[links, 0], [0.001, 0.999], axis=0)
    span = max((high - low).max(), 100)
    links = links[np.lexsort((network.length_m[links], network.free_speed_kmh[links]))]
    if len(links) > CELLS**2:
        cells = ((network.ends[links, 0] - low) / span * CELLS).clip(0, CELLS - 1).astype(np.int32)
        fastest = np.full(CELLS**2, -1)
        np.maximum.at(fastest, cells @ [CELLS, 1], np.arange(len(links)))
        links = links[np.sort(fastest[fastest >= 0])]
    points = (network.ends[links] - [low[0], high[1]]) * [1, -1] / span * SIDE
    return links, np.rint(points.clip(-SIDE / 20, SIDE * 21 / 20)).astype(np.int32)


def delays_pct(snapshot: Snapshot) -> Ints:
    """How much longer each drawn link takes now than it usually does at night."""
    network, traffic = snapshot.network, snapshot.traffic
    links, _ = drawn_links(network)

    def seconds(time: float, week_slot: int) -> Floats:
        times, week_slots = np.full(len(links), float(time)), np.full(len(links), week_slot)
        inputs = traffic.link_inputs(snapshot.release.profiles.driven, links, times, week_slots)
        return link_seconds(network, links, inputs)

    now = seconds(snapshot.clock, traffic.calendar.week_slots(np.array([float(snapshot.clock)]))[0])
    return np.asarray(np.rint(100 * (now / seconds(0, NIGHT) - 1)).clip(0, 999), np.int32)
