"""CSV files that are safe to open in a spreadsheet."""

import polars as pl


def as_text(column: str) -> pl.Expr:
    """An id that a spreadsheet would run as a formula gets a leading `'`."""
    ids = pl.col(column)
    formula = ids.str.contains(r"^(\s*[=+\-@]|[\t\r])") & ~ids.str.contains(r"^-[0-9]+$")
    return pl.when(formula).then("'" + ids).otherwise(ids).alias(column)
