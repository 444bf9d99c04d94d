"""The rules that queries and trips share: a route on the network, and its context."""

import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.events.records import LABELS, NUMBERS
from dseta.model_core.roads.network import Network
from dseta.model_core.validation.checks import Checks

MAX_ROUTE_LINKS = 20_000
# Two maps give the same road slightly different lengths.
OFFSET_SLACK, OFFSET_SLACK_M = 1.1, 25.0

EMPTY = "is missing or empty"
TOO_MANY = f"must hold at most {MAX_ROUTE_LINKS} links"
MOSTLY_UNKNOWN = "is mostly links that the network lacks"
# The field and reason for each code of `route_faults`, from 1.
ROUTE_FAULTS = (
    ("links", EMPTY),
    ("links", TOO_MANY),
    ("links", MOSTLY_UNKNOWN),
    ("start_offset_m", "lies beyond the end of the first link"),
    ("end_offset_m", "lies beyond the end of the last link"),
)
START, END = NUMBERS.index("start_offset_m"), NUMBERS.index("end_offset_m")


def check_context(checks: Checks) -> tuple[dict[str, pl.Series], Floats]:
    """The labels, and the numbers as [rows, NUMBERS]."""
    labels = {name: checks.id(name).cast(pl.String) for name in LABELS}
    numbers = np.full((len(checks), len(NUMBERS)), np.nan, np.float32)
    for column, name in enumerate(NUMBERS):
        if name in checks:
            numbers[:, column] = single(checks.number(name))
    return labels, numbers


def check_route(checks: Checks, network: Network, numbers: Floats) -> tuple[Ints, Ints]:
    """The network's rows for `links`, and each route's offset into them."""
    ids, offsets = checks.id_list("links")
    links = network.index.of_column(ids)
    codes = route_faults(links, offsets, numbers, network.length_m)
    if codes.any():
        for code, (field, reason) in enumerate(ROUTE_FAULTS, 1):
            checks.refuse(field, {reason: codes == code})
    return links, offsets


def check_planned_route(checks: Checks, network: Network) -> tuple[Ints, Ints]:
    """As `check_route`, but a trip need not have one."""
    ids, offsets = checks.id_list("planned_links")
    links = network.index.of_column(ids)
    codes = route_faults(links, offsets, np.full((len(checks), len(NUMBERS)), np.nan, np.float32), network.length_m)
    broken = {reason: codes == code for code, (_, reason) in enumerate(ROUTE_FAULTS, 1) if reason != EMPTY}
    checks.refuse("planned_links", broken)
    return links, offsets


def single(values: Floats) -> Floats:
    """As float32. Only a value that has been refused can overflow."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


@kernel
def route_faults(links: Ints, offsets: Ints, numbers: Floats, length_m: Floats) -> Ints:
    """For each route, 0 or the code of the first of `ROUTE_FAULTS` that it has."""
    codes = np.zeros(len(offsets) - 1, np.int8)
    for i in range(len(codes)):
        route = links[offsets[i] : offsets[i + 1]]
        known = 0
        for at in range(len(route)):
            known += route[at] != 0
        if len(route) == 0:
            codes[i] = 1
        elif len(route) > MAX_ROUTE_LINKS:
            codes[i] = 2
        elif 2 * known < len(route):
            codes[i] = 3
        elif route[0] and numbers[i, START] > length_m[route[0]] * OFFSET_SLACK + OFFSET_SLACK_M:
            codes[i] = 4
        elif route[-1] and numbers[i, END] > length_m[route[-1]] * OFFSET_SLACK + OFFSET_SLACK_M:
            codes[i] = 5
    return codes


@kernel
def inner_length_m(links: Ints, offsets: Ints, length_m: Floats) -> Floats:
    """What each route surely drives: its known links but the first and the last."""
    total = np.zeros(len(offsets) - 1)
    for i in range(len(total)):
        for link in links[offsets[i] + 1 : max(offsets[i + 1] - 1, 0)]:
            total[i] += length_m[link] if link else 0.0
    return total
