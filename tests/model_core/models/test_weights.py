"""Weights and stored inputs carry over by name."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from dseta.model_core.arrays.bundle import as_array
from dseta.model_core.errors import FormatError
from dseta.model_core.events.fields import Field, Transform
from dseta.model_core.models.weights import clone, new_model, weights_of, with_weights
from dseta.model_core.traffic.inputs import OF_LINKS, Inputs, Link, with_present_inputs

FEATURES = Field("label.vendor", "label"), Field("number.load", "number", transform=Transform())


@pytest.fixture(params=["wide-deep", "dagrn"])
def model(request, context):
    made, random = new_model(request.param, context.network), np.random.default_rng(0)
    for weight in made.weights().values():
        weight += random.normal(0, 0.05, weight.shape)
    return made


def test_a_new_input_starts_at_zero_and_one_that_goes_is_dropped(context, model):
    trips = context.holdout(500).with_columns(
        pl.lit("a").alias("label.vendor"), pl.lit(7, pl.Float32).alias("number.load")
    )
    inputs, wider = Inputs.of(trips), clone(model, FEATURES)
    for other in (wider, clone(wider, ())):
        assert other.answer(inputs, context.calendar) == pytest.approx(model.answer(inputs, context.calendar), abs=1e-5)


def test_inputs_may_change_places(context):
    model = new_model("wide-deep", context.network)
    arrays = weights_of(model) | {"first.weight": model.first.weight[::-1]}
    arrays["first.weight.inputs"] = as_array("\n".join(reversed(model.first.names)).encode())
    assert np.array_equal(
        with_weights(new_model(model.kind, model.network, seed=1), arrays).first.weight, model.first.weight
    )


def test_any_other_weight_that_is_missing_odd_or_misshapen_is_an_error(model):
    arrays = weights_of(model)
    for damaged, message in (
        ({name: array for name, array in arrays.items() if name != "output.bias"}, "lacks output.bias"),
        (arrays | {"spare.bias": np.zeros(3)}, "has no use for spare.bias"),
        (arrays | {"output.bias": np.zeros(1, np.float32)}, "output.bias is misshapen"),
    ):
        with pytest.raises(FormatError, match=message):
            with_weights(clone(model), damaged)


def test_trips_that_were_stored_with_other_inputs_get_the_present_ones(context):
    trips = context.holdout(500)
    inputs = Inputs.of(trips)
    others = np.column_stack([inputs.of_links[:, Link.USAGE], inputs.of_links[:, [0, 0]]])
    column = pl.Series(np.split(others.ravel(), 3 * inputs.routes.offsets[1:-1]))
    stored = trips.drop(OF_LINKS).with_columns(column.alias("link_inputs(usage retired usual_pace)"))
    expected = replace(inputs, of_links=inputs.of_links * np.isin(list(Link), [Link.USUAL_PACE, Link.USAGE]))
    assert np.array_equal(Inputs.of(with_present_inputs(stored)).of_links, expected.of_links)
