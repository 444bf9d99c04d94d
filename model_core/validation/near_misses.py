"""A query may hold any field, so a misspelt one would be ignored. One that is nearly a field it lacks is refused."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import numpy as np

from dseta.model_core.errors import QueryError
from dseta.model_core.events.fields import ENDS, POINTS, ROUTE_FORMS

# A query has no use for a field if it has one of these.
ALTERNATIVES = {
    **{form: [*ROUTE_FORMS, *ENDS, *POINTS[:-1], "position"] for form in ROUTE_FORMS},
    **{name: [*ROUTE_FORMS, end, name, f"{end}_lon"] for end in ENDS for name in (end, f"{end}_lon", f"{end}_lat")},
    **{name: group for group in (["depart", "arrive_by"], ["position", "progress_m"]) for name in group},
}
FILLERS = {"at", "date", "km", "m", "meters", "metres", "mm", "s", "sec", "seconds", "time", "timestamp", "ts", "utc"}
LIKENESS, LONGEST = 0.83, 40


def refuse_near_misses(query: Mapping[Any, Any], fields: frozenset[str], harmless: frozenset[str]) -> None:
    for key in query.keys() - fields - harmless:
        field = meant(key, fields) if isinstance(key, str) and len(key) <= LONGEST and query[key] is not None else None
        if (
            field
            and _could_be(query[key], field)
            and all(query.get(name) is None for name in ALTERNATIVES.get(field, [field]))
        ):
            raise QueryError(key, f"is not a field; did you mean {field}?")


def _could_be(value: object, field: str) -> bool:
    """`progress: "en route"` and `position_id: 3` are not misspelt."""
    if field in ("position", "stops"):
        return not np.isscalar(value)
    return not (isinstance(value, str) and field.endswith(("_s", "_m", "_mm", "_km")) and not value[:1].isdigit())


@lru_cache(maxsize=4096)
def meant(key: str, fields: frozenset[str]) -> str | None:
    stem, stems = _stem(key), {_stem(name): name for name in sorted(fields, reverse=True)}
    alike = get_close_matches(stem, [other for other in stems if other[:1] == stem[:1]], 1, LIKENESS)
    return stems[alike[0]] if alike else None


def _stem(name: str) -> str:
    words = map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name))
    return "".join(re.sub(r"(?<=\w{3})(ure|ed|al|e|s)$", "", word) for word in words if word not in FILLERS)
