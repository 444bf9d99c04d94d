from dataclasses import replace

import numpy as np
import polars as pl

from dseta.report import error_map


def test_the_map_is_reddest_on_the_link_whose_trips_were_underestimated(result):
    uses = np.bincount(result.trips["links"].explode())
    link = int(np.argsort(uses, kind="stable")[-30])
    eta = pl.col("duration_s") * pl.when(pl.col("links").list.contains(link)).then(0.5).otherwise(1.0)
    figure = error_map.error_map(replace(result, trips=result.trips.with_columns(eta_s=eta)))
    size, bias = (axes.collections[0] for axes in figure.axes[:2])
    worst = size.get_array().argmax()
    assert bias.get_array().argmin() == worst
    assert np.allclose(size.get_segments()[worst], result.network.ends[link, :2], atol=20)


def test_only_the_busiest_links_of_a_large_map_are_drawn(result, monkeypatch):
    monkeypatch.setattr(error_map, "MAX_LINKS", 50)
    assert len(error_map.error_map(result).axes[0].collections[0].get_segments()) == 50
