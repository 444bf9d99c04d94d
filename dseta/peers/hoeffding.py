"""A Hoeffding tree with linear leaves, from river, that learns from each trip as it arrives."""

import numpy as np
import polars as pl
from river import linear_model, optim, tree

from dseta.model_core.arrays import Floats
from dseta.peers.features import categories, slowdown

MAX_LABELS = 10  # of each category; later ones share a column


def grow_tree(trips: pl.DataFrame, table: pl.DataFrame, test_from: float) -> Floats:
    """The slowdown of each test trip, from the trips known at its departure."""
    known, depart = trips["time"].to_numpy(), trips["depart"].to_numpy()
    inputs, target = _standardise(table, trips["time"] <= test_from), np.clip(slowdown(trips), -0.5, 0.5).tolist()
    # Chosen on San Francisco's and Porto's validation days; river's defaults do worse than the link-time sum.
    model = tree.HoeffdingTreeRegressor(
        grace_period=500,
        tau=0.1,
        max_depth=4,
        splitter=tree.splitter.QOSplitter(radius=0.5),
        leaf_prediction="model",
        leaf_model=linear_model.LinearRegression(optim.SGD(0.0005), optim.losses.Huber(0.1), intercept_lr=0.001),
    )
    tested = np.flatnonzero(depart >= test_from)
    predicted = np.zeros(len(tested))
    for event in np.argsort(np.concatenate([known, depart[tested]]), kind="stable").tolist():
        if event < len(trips):
            model.learn_one(dict(enumerate(inputs[event].tolist())), target[event])
        else:
            test = event - len(trips)
            predicted[test] = model.predict_one(dict(enumerate(inputs[tested[test]].tolist())))
    return predicted


def _standardise(table: pl.DataFrame, history: pl.Series) -> Floats:
    """Columns of about unit size, by the history's means and spreads, with 0 for what is not known."""
    labels = pl.col(categories(table)).clip(upper_bound=MAX_LABELS)
    table = table.fill_nan(None).with_columns(labels).to_dummies(categories(table), drop_nulls=True).cast(pl.Float32)
    past = pl.all().filter(history)
    spread = pl.when(past.max() > past.min()).then(past.std()).otherwise(1)
    scaled = table.select(((pl.all() - past.mean().fill_null(0)) / spread).clip(-4, 4).fill_null(0))
    return scaled.to_numpy(order="c")
