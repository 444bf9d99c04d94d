"""Whether a learner gets through the messages that wait for it."""

import time
from collections.abc import Callable, Mapping

from dseta.streams.service.learner import STALLED_S, Learner

type Lag = Callable[[], Mapping[str, int]]  # the messages left to read, by partition


class Progress:
    """A loop that turns and a broker that answers are not enough: a consumer can be stuck between them."""

    def __init__(self, learner: Learner, lag: Lag) -> None:
        self._learner, self._lag = learner, lag
        self._offsets, self._moved_at = dict(learner.offsets), time.monotonic()

    def fault(self) -> str | None:
        """It counts from the last call that saw progress, or no need of any."""
        learner, waiting = self._learner, sum(self._lag().values())
        if not waiting or learner.training or learner.offsets != self._offsets:
            self._offsets, self._moved_at = dict(learner.offsets), time.monotonic()
        if time.monotonic() - self._moved_at <= STALLED_S:
            return None
        return f"{waiting} messages are waiting, and none has been stored for over {STALLED_S} s"
