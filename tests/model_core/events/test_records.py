from dataclasses import astuple

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from dseta.model_core.arrays import offsets_of
from dseta.model_core.events.records import Routes, label_key, label_keys


@given(st.lists(st.none() | st.text(max_size=30)), st.integers(0, 3))
def test_a_column_of_labels_has_the_keys_of_its_values(labels, skipped):
    column = pl.Series(labels, dtype=pl.String)[skipped:]
    assert label_keys("weather", column).tolist() == [label_key("weather", label) for label in labels[skipped:]]


@given(st.lists(st.integers(1, 30)), st.integers(1, 50))
def test_runs_hold_every_route_once_and_in_order(counts, links):
    rows, offsets = np.arange(len(counts)), offsets_of(np.array(counts, np.int64))
    routes = Routes(np.arange(offsets[-1]), offsets, rows * 1.0, rows[:, None], rows[:, None] * 2.0, rows % 3)
    runs = routes.runs(links)
    assert np.concatenate([rows[run] for run in runs]).tolist() == rows.tolist()
    for run in runs:
        np.testing.assert_equal(astuple(routes[run]), astuple(routes.take(rows[run])))
        assert len(routes[run].links) < links + 30
