"""Numbers, and the range that each field allows."""

import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats
from dseta.model_core.validation.raw import Broken, is_text, present, trimmed, with_reasons

NOT_A_NUMBER = "must be a number, written like 1234.5"
MAX_DURATION_S = 86_400
MAX_SPEED_KMH = 300
MAX_LENGTH_M = 500_000

RANGES = {
    "duration_s": (1, MAX_DURATION_S),
    "link_times_s": (0, MAX_DURATION_S),
    "baseline_eta_s": (0, MAX_DURATION_S),
    "rain_mm": (0, 1000),
    "visibility_km": (0, 500),
    "start_offset_m": (0, MAX_LENGTH_M),
    "end_offset_m": (0, MAX_LENGTH_M),
    "speed_kmh": (0, MAX_SPEED_KMH),
    "flow": (0, 100_000),
    "length_m": (0, MAX_LENGTH_M),
    "speed_limit_kmh": (1, MAX_SPEED_KMH),
    "lanes": (0, 50),
}


def numbers(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """A required column as finite Float64, and for each row why it is not one, or null."""
    return with_reasons(column.name, *parse_numbers(column))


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


def out_of_range(field: str, values: Floats) -> Broken:
    low, high = RANGES[field]
    return {f"must be from {low} to {high}": (values < low) | (values > high)}
