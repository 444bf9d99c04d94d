"""Numbers, and the range that each field allows."""

import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats
from dseta.model_core.events.fields import Field
from dseta.model_core.validation.raw import Broken, is_text, present, trimmed

NOT_A_NUMBER = "must be a number, written like 1234.5"


def parse_numbers(column: pl.Series) -> tuple[Floats, Broken]:
    """NaN where there is no value. NaN itself is no value, as in the tables that pandas writes."""
    if column.dtype.is_numeric():
        values = column.cast(pl.Float64).to_numpy()
        return values, {NOT_A_NUMBER: np.isinf(values)}
    if not is_text(column):
        return np.full(len(column), np.nan), {NOT_A_NUMBER: present(column)}
    text = trimmed(column)
    parsed = text.cast(pl.Float64, strict=False)
    values = parsed.to_numpy()
    return values, {NOT_A_NUMBER: np.isinf(values) | (parsed.is_null() & text.ne("")).fill_null(False).to_numpy()}


def out_of_range(field: Field, values: Floats) -> Broken:
    return {f"must be from {field.low} to {field.high}": (values < field.low) | (values > field.high)}
