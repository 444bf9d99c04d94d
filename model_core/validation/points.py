"""The rules for an origin and a destination."""

import numpy as np
import polars as pl

from dseta.model_core.arrays import Flags, Floats
from dseta.model_core.events.fields import ENDS
from dseta.model_core.matching.snapping import REACH_M, snap
from dseta.model_core.roads.network import Network
from dseta.model_core.validation.checks import Checks
from dseta.model_core.validation.raw import MISSING

NOT_A_POINT = "must be [lon, lat], in degrees"
NO_GEOMETRY = "needs a network with geometry"
OFF_THE_MAP = f"lies over {REACH_M:g} m from any road of the network"
SWAPPED = f"{OFF_THE_MAP}; lon and lat look swapped"


def check_points(checks: Checks, network: Network, needed: Flags) -> Floats:
    """[rows, POINTS]. A bad point is an error only where it is `needed`: beside a route, `origin` may be anything."""
    own = Checks(checks.raw)
    ends = [_check_point(own, end) for end in ENDS]
    for end, lon_lat in zip(ENDS, ends, strict=True):
        if (wrong := ~on_map(network, lon_lat)).any():
            own.refuse(end, {MISSING: np.isnan(lon_lat[:, 0]), NO_GEOMETRY: wrong & (not network.drawn)})
            own.refuse(end, {SWAPPED: wrong & on_map(network, lon_lat[:, ::-1]), OFF_THE_MAP: wrong})
    points = np.column_stack([*ends, own.number("heading")])
    checks.refuse_as(own, needed)
    return np.where(own.good[:, None], points, np.nan)


def has_points(checks: Checks) -> Flags:
    """The rows that give any part of one."""
    names = [name for end in ENDS for name in (end, f"{end}_lon", f"{end}_lat") if name in checks]
    given = checks.raw.select(pl.any_horizontal(pl.col(names).is_not_null())) if names else None
    return np.zeros(len(checks), bool) if given is None else given.to_series().to_numpy()


def on_map(network: Network, lon_lat: Floats) -> Flags:
    if not network.drawn or np.isnan(lon_lat).all():
        return np.zeros(len(lon_lat), bool)
    offsets = snap(network, lon_lat).offsets
    return np.asarray(offsets[1:] > offsets[:-1])


def faults_of(network: Network, lon_lat: Floats) -> dict[int, str]:
    """Why each point that is not on the map is not."""
    rows = np.flatnonzero(~on_map(network, lon_lat))
    swapped = on_map(network, lon_lat[rows, ::-1]).tolist()
    reasons = (OFF_THE_MAP, SWAPPED) if network.drawn else (NO_GEOMETRY,)
    return {row: reasons[each] for row, each in zip(rows.tolist(), swapped, strict=True)}


def _check_point(checks: Checks, end: str) -> Floats:
    lon_lat = np.column_stack([checks.number(f"{end}_lon"), checks.number(f"{end}_lat")])
    listed = Checks(checks.raw)
    values, offsets = listed.number_list(end)
    counts = np.diff(offsets)
    lon_lat[counts == 2] = values[offsets[:-1][counts == 2, None] + np.arange(2)]
    checks.refuse(end, {NOT_A_POINT: ~listed.good | ~np.isin(counts, (0, 2)) | (np.isnan(lon_lat).sum(axis=1) == 1)})
    return np.where(abs(lon_lat) <= 180, lon_lat, np.nan)
