"""Which links of two maps are the same stretch of road, by their shapes alone.

Two links that share over half of either have the middle of one on the other. So looking under each link's middle, in
both maps, finds what was split, joined or renumbered alike.
"""

import numpy as np
import polars as pl
import shapely

from dseta.model_core.arrays import Array, Floats, Ints, take_rows
from dseta.model_core.roads.network import OVERLAPS, Network

# Two drawings of one road lie this far apart, and drift by this share of its length.
APART_M, DRIFT = 10, 0.03
SAMPLES = 5  # points at which they are compared


class _Lines:
    """The shapes of those of some links that have one, on the plane of `frame`."""

    def __init__(self, side: str, network: Network, rows: Ints, frame: Network) -> None:
        points, offsets = network.shapes
        self.side, self.rows = side, rows[np.diff(offsets)[rows] >= 2]
        taken, offsets = take_rows(offsets, self.rows)
        points = frame.project(network.unproject(points[taken]))
        self.shapes = shapely.linestrings(points, indices=np.arange(len(self.rows)).repeat(np.diff(offsets)))
        self._points = points @ np.array([1, 1j])
        self._passed_m = abs(np.diff(self._points, prepend=0)).cumsum()
        self._start_m = self._passed_m[offsets[:-1]]
        self.length_m = self._passed_m[offsets[1:] - 1] - self._start_m

    def at(self, lines: Ints, along_m: Floats) -> Array:
        """The point that far along each line, as a complex number."""
        return np.asarray(np.interp(self._start_m[lines] + along_m, self._passed_m, self._points))

    def stretches(self, lines: Ints, from_m: Floats, to_m: Floats) -> dict[str, Array]:
        """This side's columns of `OVERLAPS`."""
        side, length_m = self.side, self.length_m[lines]
        return {side: self.rows[lines], f"{side}_from": from_m / length_m, f"{side}_to": to_m / length_m}


def find_overlaps(known: Network, gone: Ints, newer: Network, fresh: Ints) -> pl.DataFrame:
    """`OVERLAPS` between the rows `gone` of one network and the rows `fresh` of the other."""
    old, new = _Lines("old", known, gone, known), _Lines("new", newer, fresh, known)
    if not (len(old.rows) and len(new.rows)):
        return OVERLAPS.to_frame()
    found = pl.concat([_under_middles(old, new), _under_middles(new, old)], how="diagonal")
    found = found.sort("misfit_m", "old", "new").unique(["old", "new"], keep="first", maintain_order=True)
    found = found.with_row_index("rank")
    for side in ("old", "new"):  # of two roads side by side, only the closer one is the same road
        start, end = f"{side}_from", f"{side}_to"
        stretches = found.select("rank", side, start, end)
        covered = pl.mean_horizontal(start, end).is_between(f"{start}_right", f"{end}_right")
        beaten = stretches.join(stretches, on=side).filter(covered, pl.col("rank_right") < pl.col("rank"))
        found = found.join(beaten, on="rank", how="anti")
    return found.select(*OVERLAPS).cast(OVERLAPS).sort("old", "old_from")


def _under_middles(ours: _Lines, theirs: _Lines) -> pl.DataFrame:
    """Their lines that pass the middle of one of ours, and run along it."""
    middles = ours.at(np.arange(len(ours.rows)), ours.length_m / 2)
    points = shapely.points(middles.real, middles.imag)
    own, other = shapely.STRtree(theirs.shapes).query(points, "dwithin", APART_M)
    shift_m = shapely.line_locate_point(theirs.shapes[other], points[own]) - ours.length_m[own] / 2
    from_m, to_m = np.maximum(-shift_m, 0), np.minimum(theirs.length_m[other] - shift_m, ours.length_m[own])
    misfit_m = np.zeros(len(own))
    for share in np.linspace(0, 1, SAMPLES):
        along_m = from_m + share * (to_m - from_m)
        misfit_m = np.maximum(misfit_m, abs(ours.at(own, along_m) - theirs.at(other, along_m + shift_m)))
    # However short they are, the way back and a road that crosses are off by over half of their length.
    fits = misfit_m < np.minimum(APART_M + DRIFT * (to_m - from_m), (to_m - from_m) / 2)
    own, other, from_m, to_m, shift_m = (each[fits] for each in (own, other, from_m, to_m, shift_m))
    stretches = ours.stretches(own, from_m, to_m) | theirs.stretches(other, from_m + shift_m, to_m + shift_m)
    return pl.DataFrame(stretches | {"misfit_m": misfit_m[fits]})
