import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dseta.model_core.roads.link_index import LinkIndex

EDGES = [0, -1, 7, "7", "007", "-0", "+7", "7.0", "", "-", 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64 + 7]
ids = st.sampled_from(EDGES) | st.integers(-9, 30) | st.integers() | st.text(max_size=4)


def index_of(names):
    return LinkIndex(pl.Series([None, *map(str, names)], dtype=pl.String))


@given(st.lists(ids, unique_by=str) | st.lists(st.integers(-9, 30), unique=True), st.lists(ids))
def test_the_index_agrees_with_a_dict_of_texts(names, others):
    index, rows = index_of(names), {str(name): row for row, name in enumerate(names, 1)}
    asked = names + others
    texts = [str(name) for name in asked]
    integers = [name for name in asked if type(name) is int and abs(name) < 2**63]
    for some in (asked, texts, integers):
        assert index.of_list(some).tolist() == [rows.get(str(name), 0) for name in some]
    for column in (pl.Series(["", *texts])[1:], pl.Series(integers, dtype=pl.Int64)):
        assert index.of_column(column).tolist() == [rows.get(str(name), 0) for name in column]


@pytest.mark.parametrize("pattern", ["{}", "{}000003", "way/{}:f"])
def test_every_link_of_a_large_network_is_found_and_no_other(pattern):
    names = pl.Series([pattern.format(number) for number in range(1, 200_001)])
    assert index_of(names[:100_000]).of_column(names).tolist() == [*range(1, 100_001), *[0] * 100_000]


def test_a_null_is_not_link_zero_and_a_large_unsigned_id_is_not_negative():
    index = index_of([0, -1, 2**64 - 1])
    assert index.of_column(pl.Series([None, 0])).tolist() == [0, 1]
    assert index.of_column(pl.Series([2**64 - 1], dtype=pl.UInt64)).tolist() == [3]
