"""The engine's own record in the store, which is written with every batch."""

from typing import Any

import msgspec

from dseta.model_core.training.rounds import Stage


class State(msgspec.Struct):
    """What a restart needs, beside the rows."""

    zone: str
    now: float | None = None  # event time is closed up to here
    position: dict[str, Any] = {}  # the source's
    sequence: int = 0  # of the last update
    due: list[tuple[Stage, float]] = []
    night: int | None = None  # the day that the last night led into
    heard_at: float = 0  # the last step with any event
    feed_at: float | None = None  # when the traffic feed was last heard from
    traffic_at: float | None = None
    holding: bool = False  # a rollback is in force
    nights_from: float = 0  # until then the store holds too little to refit the profile that was taken over
