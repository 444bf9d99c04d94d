"""From links that were split or joined to the links that took their place: routes, and values of each link.

Nothing that is stored is rewritten for a new map. It is carried over as it is read, by `Network.overlaps`.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy  # which imports `sparse` on first use, as few workers need it

from dseta.model_core.arrays import Array, Flags, Floats, Ints, offsets_of, take_rows
from dseta.model_core.events.records import Ways
from dseta.model_core.roads.network import OVERLAPS, Network, per_network

type Sparse = scipy.sparse.csr_array  # an alias is not evaluated, as a dataclass's annotation is


@dataclass(frozen=True)
class Inheritance:
    """What the links that a network has gained take from those that they replaced."""

    heirs: Ints
    shares: Sparse  # [heirs, links] how much of each earlier link lies in each
    metres: Sparse  # the same, in metres

    @classmethod
    def since(cls, known: int, network: Network) -> Inheritance:
        """From the first `known` rows, through however many maps came between."""
        gained = network.overlaps.filter(pl.col("new") >= known)
        heirs, parts = np.unique(gained["new"]), (gained["old_to"] - gained["old_from"]).to_numpy()
        step = scipy.sparse.csr_array((parts, (gained["new"], gained["old"])), (len(network), len(network)))
        step += scipy.sparse.diags_array(np.isin(np.arange(len(network)), heirs, invert=True), dtype=np.float32)
        shares = step[heirs]
        while shares[:, heirs].nnz:
            shares = shares @ step
        return cls(heirs, shares, shares @ scipy.sparse.diags_array(network.length_m))

    def mean(self, values: Floats) -> Floats:
        return mean_by(self.metres, values)


def mean_by(weights: scipy.sparse.csr_array, values: Array) -> Floats:
    """The weighted mean of the rows of `values`, for each row of `weights`."""
    return np.asarray(((weights @ values).T / weights.sum(axis=1)).T)


def outdated(network: Network, links: Ints) -> bool:
    """Whether any has been split or joined."""
    return not network.overlaps.is_empty() and bool(network.superseded[links].any())


def successors(network: Network, links: Ints) -> tuple[Array, Ints]:
    """The `OVERLAPS` along each link in turn, and the position in `links` of each. Most links have only themselves."""
    table, offsets = _pieces(network)
    taken, offsets = take_rows(offsets, links)
    return table[taken], np.arange(len(links)).repeat(np.diff(offsets))


@per_network
def _pieces(network: Network) -> tuple[Array, Ints]:
    rows = np.flatnonzero(~network.superseded)
    whole = pl.select(old=rows, old_from=0, old_to=1, new=rows, new_from=0, new_to=1).cast(OVERLAPS)
    table = pl.concat([network.overlaps, whole]).sort("old", maintain_order=True)
    return table.to_numpy(structured=True), offsets_of(np.bincount(table["old"]))


def carried_ways(network: Network, ways: Ways) -> tuple[Ways, scipy.sparse.csr_array]:
    """The same ways one map later; and [new links, given links], the metres of each that lie on each."""
    pieces, given = successors(network, ways.links)
    counts, length_m = np.diff(ways.offsets), network.length_m[ways.links]
    route, filled = np.arange(len(counts)).repeat(counts)[given], counts > 0
    outer = np.stack([ways.offsets[:-1], ways.offsets[1:] - 1], axis=1)[filled]  # [routes, 2]

    # Where a way enters and leaves each piece. Those before its start and after its end go.
    shares = ways.ends_m[filled] / length_m[outer]
    start, end = np.zeros(len(length_m)), np.ones(len(length_m))
    start[outer[:, 0]], end[outer[:, 1]] = np.where(np.isnan(shares), (0, 1), shares).T
    start, end, first = start[given], np.maximum(start, end)[given], _firsts(given)
    reached = (first | (pieces["old_from"] <= end)) & (np.roll(first, -1) | (np.roll(pieces["old_from"], -1) > start))
    pieces, given, route, start, end = pieces[reached], given[reached], route[reached], start[reached], end[reached]
    old_share, new_share = pieces["old_to"] - pieces["old_from"], pieces["new_to"] - pieces["new_from"]
    enters, leaves = (((each - pieces["old_from"]) / old_share).clip(0, 1) for each in (start, end))

    # Pieces in a row on one new link are one visit. Within a way, a link is driven wholly or not at all.
    first, last = _firsts(route), np.roll(_firsts(route), -1)
    arrives = first | _firsts(pieces["new"]) | (np.diff(pieces["new_from"], prepend=0) <= 0)
    visit = arrives.cumsum() - 1
    kept = np.bincount(visit, new_share + first + last) > 0.5
    metres = (leaves - enters) * old_share * length_m[given] + 1e-3

    ends_m = ways.ends_m.copy()
    for side, (at, inside) in enumerate(((first, enters), (last, leaves))):
        offset_m = (pieces["new_from"] + inside * new_share)[at] * network.length_m[pieces["new"][at]]
        ends_m[filled, side] = np.where(pieces["new"][at] == pieces["old"][at], ends_m[filled, side], offset_m)
    offsets = offsets_of(np.bincount(route[arrives][kept], minlength=len(counts)))
    shared_m = scipy.sparse.csr_array((metres, (visit, given)), (len(kept), len(length_m)))[kept]
    return Ways(pieces["new"][arrives][kept], offsets, ends_m), shared_m


def _firsts(values: Ints) -> Flags:
    """Flags the start of each run of equal values."""
    return np.asarray(np.diff(values, prepend=-1) != 0)
