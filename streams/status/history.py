"""What the status page remembers of the messages that the learner has delivered."""

import re
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dseta.model_core.events.messages import Alert
from dseta.model_core.events.records import Reject
from dseta.replay_store.store import OutboxMessage
from dseta.streams.engine import Engine

SAMPLE_EVERY_S = 600  # of event time
SAMPLES = 432  # three days
ALERTS = 20
_A_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:]+Z")


@dataclass(frozen=True)
class Tally:
    """The rejects of one reason, and where the latest was. It holds nothing of the records themselves."""

    source: str
    field: str
    reason: str
    count: int
    place: dict[str, int]


class StatusHistory:
    """Written in a thread after each delivery, and read in the event loop."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._errors: deque[dict[str, float]] = deque(maxlen=SAMPLES)
        self._alerts: deque[Alert] = deque(maxlen=ALERTS)
        self._tallies: dict[tuple[str, str, str], Tally] = {}

    def note(self, messages: Sequence[OutboxMessage]) -> None:
        now, error = self._engine.now, self._engine.stats.error
        with self._lock:
            if now and error.settled and (not self._errors or now >= self._errors[-1]["time"] + SAMPLE_EVERY_S):
                self._errors.append({"time": now, **error.means()})
            self._alerts.extendleft(message for message in messages if isinstance(message, Alert))
            for reject in (message for message in messages if isinstance(message, Reject)):
                key = reject.source, reject.field, _A_TIME.sub("a time", reject.reason)
                last = self._tallies.get(key) or Tally(*key, 0, {})
                self._tallies[key] = replace(last, count=last.count + reject.place.get("count", 1), place=reject.place)

    def read(self) -> dict[str, Any]:
        with self._lock:
            tallies = sorted(self._tallies.values(), key=lambda tally: -tally.count)
            return {"errors": list(self._errors), "alerts": list(self._alerts), "rejects": tallies}
