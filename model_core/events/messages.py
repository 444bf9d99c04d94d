"""What the learner tells the world."""

from dataclasses import dataclass
from typing import Literal

Stage = Literal["initial", "hourly", "nightly"]


@dataclass(frozen=True)
class Update:
    """One change to what is served. A base stands alone; the other kinds build on the base that precedes them."""

    kind: Literal["base", "hourly", "slot"]
    sequence: int  # rises by one with each update; after a crash the last few may be sent again
    version: str  # the model that is live once this is applied
    clock: float  # the learner's event time
    payload: bytes  # safetensors


@dataclass(frozen=True)
class Alert:
    """Something that an operator should look at."""

    time: float
    kind: str
    message: str


@dataclass(frozen=True)
class Verdict:
    """How one round of training ended."""

    time: float
    stage: Stage
    version: str
    model: str  # the kind of model that was trained
    trips: int
    accepted: bool
    reason: str
