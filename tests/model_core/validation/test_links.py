import polars as pl
import pytest
import shapely

from dseta.model_core.errors import InputError
from dseta.model_core.validation import network_of

PLAIN = ["LINESTRING (-8.61 41.14, -8.620000000000001 41.15)", "LINESTRING(0 -0.0,1 2, 179.9999999 -90)"]


def network_with(lines):
    ids = range(len(lines))
    return network_of(pl.DataFrame({"link_id": ids, "from_node": ids, "to_node": 0, "length_m": 9, "geometry": lines}))


@pytest.mark.parametrize("others", [[], [None], ["linestring z (1 2 3, 4e0 5 6)"]])
def test_a_line_is_the_same_however_its_neighbours_are_spelt(others):
    lines = [*PLAIN, *others]
    expected = shapely.to_wkb(shapely.from_wkt(lines), output_dimension=2).tolist()
    assert network_with(lines).links["geometry"][1:].to_list() == expected


@pytest.mark.parametrize(("line", "reason"), [("(1 2, 3 91)", "in degrees"), ("(1 2)", "a WKT line")])
def test_a_bad_line_among_plain_ones_is_named(line, reason):
    with pytest.raises(InputError, match=f"row 3: geometry must be {reason}"):
        network_with([*PLAIN, f"LINESTRING {line}"])
