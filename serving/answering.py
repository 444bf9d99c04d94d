"""From queries as users give them to answers as users get them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa

from dseta.model_core.arrays import Floats
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.errors import QueryError
from dseta.model_core.journeys.answers import NO_WAY, answer_journeys
from dseta.model_core.journeys.matrix import matrix
from dseta.model_core.releases.snapshot import ANSWERS, Snapshot
from dseta.model_core.validation.journeys import ROUTE_KEYS, Journey, beyond_plain, journey_of, plain_keys, sides_of
from dseta.model_core.validation.points import NO_GEOMETRY, faults_of
from dseta.model_core.validation.queries import Parsed, parse_queries
from dseta.serving.answers import Answer, Matrix, Refusal

Query = Mapping[str, Any]
_FAULT = pa.struct({"field": pa.string(), "reason": pa.string()})
_COLUMNS = pa.schema(dict.fromkeys(ANSWERS, pa.float64()) | {"model_version": pa.string(), "error": _FAULT})
_GAINED = {"quantiles": ["quantiles_s"], "stops": ["stops"], "arrive_by": ["depart"], "explain": ["parts_s", "links"]}


@dataclass(frozen=True)
class Answerer:
    snapshot: Snapshot
    now: float  # when a query without `depart` leaves

    def answer(self, queries: Sequence[Query]) -> list[Answer | Refusal]:
        snapshot, plain = self.snapshot, plain_keys(self.snapshot.release.model.features)
        if all(type(query) is dict and plain.issuperset(query) for query in queries):
            return self._answer_plain(queries)
        answers: dict[int, Answer | Refusal] = {}
        routed, journeys = list(queries), dict[int, Journey]()
        for position, query in enumerate(queries):
            try:
                if isinstance(query, Mapping):
                    routed[position], journey = journey_of(query, snapshot.zone, snapshot.release.model.features)
                    journeys |= {position: journey} if journey else {}
            except QueryError as error:
                answers[position] = _refusal(error)
        others = [position for position in range(len(queries)) if position not in answers and position not in journeys]
        if others:
            answers |= zip(others, self._answer_plain([routed[at] for at in others]), strict=True)
        if journeys:
            answers |= zip(
                journeys, self._answer_journeys([routed[at] for at in journeys], [*journeys.values()]), strict=True
            )
        return [answers[position] for position in range(len(queries))]

    def _answer_plain(self, queries: Sequence[Query]) -> list[Answer | Refusal]:
        times, errors = self.times(queries)
        version = self.snapshot.version
        answers: list[Answer | Refusal] = [_answer(row, version) for row in times.tolist()]
        for position, error in errors.items():
            answers[position] = _refusal(error)
        return answers

    def _answer_journeys(self, queries: Sequence[Query], journeys: Sequence[Journey]) -> list[Answer | Refusal]:
        snapshot, (routes, errors) = self.snapshot, self._parsed(queries)
        good = [journey for position, journey in enumerate(journeys) if position not in errors]
        answered = iter(answer_journeys(snapshot, routes, good) if good else ())
        outcomes = (errors.get(position) or next(answered) for position in range(len(queries)))
        return [_refusal(each) if isinstance(each, QueryError) else cast(Answer, each) for each in outcomes]

    def answer_table(self, queries: pa.Table) -> pa.Table:
        if asked := beyond_plain(queries.column_names, self.snapshot.release.model.features):
            return self._answer_rows(queries, asked)
        times, errors = self.times(queries)
        refused, faults = None, pa.nulls(len(times), _FAULT)
        versions = pa.repeat(self.snapshot.version, len(times))
        if errors:
            refused = np.isin(np.arange(len(times)), list(errors))
            faults = pa.array([_refusal(errors[position])["error"] for position in sorted(errors)], _FAULT)
            faults = faults.take(pa.array(refused.cumsum() - 1, mask=~refused))
            versions = versions.take(pa.array(np.zeros(len(times), np.int8), mask=refused))
        columns = {name: pa.array(column, mask=refused) for name, column in zip(ANSWERS, times.T.copy(), strict=True)}
        return pa.table(columns | {"model_version": versions, "error": faults})

    def _answer_rows(self, queries: pa.Table, asked: set[str]) -> pa.Table:
        """A table with journeys is answered as a list is."""
        read = asked | plain_keys(self.snapshot.release.model.features)
        frame = pl.DataFrame(
            {name: queries.column(queries.column_names.index(name)) for name in read & {*queries.column_names}}
        )
        answers = self.answer(frame.with_columns(cs.decimal().cast(pl.Float64)).to_dicts())
        table = pa.Table.from_pylist(answers, _COLUMNS)
        for name in (name for field, names in _GAINED.items() if field in asked for name in names):
            table = table.append_column(name, pa.array([answer.get(name) for answer in answers]))
        return table

    def matrix(self, request: Query) -> Matrix:
        """Raises QueryError for a bad request."""
        network, sides = self.snapshot.network, sides_of(request, self.snapshot.release.model.features)
        if not network.drawn:
            raise QueryError("origins", NO_GEOMETRY)
        context = {key: value for key, value in request.items() if key not in ROUTE_KEYS}
        query, errors = self._parsed([context | {"links": [network.links["link_id"][-1]]}])
        if errors:
            raise errors[0]
        points = {"origins": np.array(sides.origins), "destinations": np.array(sides.destinations)}
        cells = matrix(self.snapshot, query, *points.values())
        cells = cells if _is_finite(cells) else np.where(np.isfinite(cells), cells, np.array(None))
        faults = [(f"{side}[{at}]", why) for side in points for at, why in faults_of(network, points[side]).items()]
        return {
            "eta_s": cells[..., 0].tolist(),
            "p10_s": cells[..., 1].tolist(),
            "p90_s": cells[..., 2].tolist(),
            "distance_m": cells[..., 3].tolist(),
            "model_version": self.snapshot.version,
            "errors": [{"field": field, "reason": reason} for field, reason in faults],
        }

    def _parsed(self, queries: Sequence[Query] | pa.Table) -> Parsed:
        snapshot = self.snapshot
        return parse_queries(queries, snapshot.network, snapshot.zone, self.now, snapshot.release.model.features)

    def times(self, queries: Sequence[Query] | pa.Table) -> tuple[Floats, Mapping[int, QueryError]]:
        """[queries, ANSWERS], where the rows of the bad queries mean nothing."""
        snapshot, (routes, errors) = self.snapshot, self._parsed(queries)
        if len(routes) and not errors:
            times = snapshot.predict(routes)
        else:
            times = np.zeros((len(queries), len(ANSWERS)))
            if len(routes):
                times[np.delete(np.arange(len(queries)), list(errors))] = snapshot.predict(routes)
        if not _is_finite(times):  # finite weights can still overflow on some route
            wild = QueryError("", f"has no finite answer from the model {snapshot.version}")
            for row in np.flatnonzero(~np.isfinite(times).all(1)).tolist():
                errors[row] = QueryError("destination", NO_WAY) if np.isnan(times[row]).all() else wild
        return times, errors


@kernel
def _is_finite(times: Floats) -> bool:
    return math.isfinite(times.sum())


def _answer(row: list[float], version: str) -> Answer:
    eta, p10, p90, distance_m, share = row
    return {
        "eta_s": eta,
        "p10_s": p10,
        "p90_s": p90,
        "distance_m": distance_m,
        "matched_share": share,
        "model_version": version,
    }


def _refusal(error: QueryError) -> Refusal:
    return {"error": {"field": error.field, "reason": error.reason}}
