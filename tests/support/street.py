"""A street of ten links, and records on it, for the tests of input."""

from zoneinfo import ZoneInfo

import polars as pl
from hypothesis import strategies as st

from dseta.model_core.validation import network_of

ZONE = ZoneInfo("Europe/Lisbon")
NOON = 1_715_943_600.0  # 2024-05-17 12:00 in Lisbon
TRIP = {"trip_id": "t", "depart": NOON, "duration_s": 60, "links": [100, 101, 102]}
READING = {"link_id": 100, "slot_start": NOON, "speed_kmh": 30}

# Link 100 is row 1, and so on.
STREET = network_of(
    pl.DataFrame({"link_id": range(100, 110), "from_node": range(10), "to_node": range(1, 11), "length_m": 200.0})
)

_scalars = (
    st.none()
    | st.booleans()
    | st.integers(95, 112)
    | st.integers()
    | st.floats()
    | st.text(max_size=6)
    | st.sampled_from([0, 2**63, 10**400, 101.0, 1e300, "", " 7 ", "101", "100 101", "[100]", "é", NOON, NOON * 1000])
    | st.sampled_from(["2024-05-17T12:00", "2024-10-27T01:30", "2024-05-17", "0001-01-01T00:00", "9999-12-31T23:59-05"])
)
any_value = (
    _scalars
    | st.lists(_scalars, max_size=3)
    | st.recursive(
        _scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner), max_leaves=3
    )
)


def spoilt(record, fields):
    """The record, with up to two of `fields` set to anything."""
    return st.dictionaries(st.sampled_from(fields), any_value, max_size=2).map(lambda changes: record | changes)
