"""From the user's link ids to the network's rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from model_core.arrays import Ints


class LinkIndex:
    """`100` and `"100"` are one id. An id that the network lacks gives row 0."""

    def __init__(self, ids: pl.Series) -> None:
        self._rows = {name: row for row, name in enumerate(ids) if row}

    def of_list(self, ids: Sequence[int | str]) -> Ints:
        return np.array([self._rows.get(str(name), 0) for name in ids], np.int32)

    def of_column(self, ids: pl.Series) -> Ints:
        distinct = ids.unique()
        rows = ids.replace_strict(distinct, self.of_list(distinct.to_list()))
        return rows.cast(pl.Int32).to_numpy(writable=True)
