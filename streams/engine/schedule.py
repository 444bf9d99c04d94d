"""Which round of training is due when. It keeps its place in the engine's state, and so across restarts."""

import math
from collections.abc import Callable

from dseta.model_core.events.calendar import DAY_S, HOUR_S, Calendar
from dseta.model_core.events.messages import Stage
from dseta.model_core.models.base import LinkSum
from dseta.model_core.releases.release import UNTRAINED, Release
from dseta.model_core.settings import LearningSettings
from dseta.model_core.training.cross_fit import FEWEST_TRIPS
from dseta.model_core.training.history import Segment, lack_examples, trip_count
from dseta.model_core.training.quarantine import lasting_level, rebased
from dseta.model_core.training.rounds import GROWN_TRIPS, outgrown
from dseta.replay_store.keyspaces import Transaction
from dseta.replay_store.state import EngineState
from dseta.replay_store.store import Store
from dseta.streams.engine.intake import TICK_S

FEWEST_HOURS = 3  # for a first model: each hour is given its inputs by a profile of the others


class Schedule:
    def __init__(self, state: EngineState, store: Store, calendar: Calendar, settings: LearningSettings) -> None:
        self._state, self._store, self._calendar, self._settings = state, store, calendar, settings
        self.train_from = calendar.timestamp(settings.train_from) if settings.train_from else -math.inf

    def plan(self, transaction: Transaction, end: int, live: Release, alert: Callable[[str, str], None]) -> bool:
        """Note the round that is due after the hour up to `end`. True for a night on which none will end the day."""
        state, day = self._state, self._calendar.day(end)
        night = day > (self._calendar.day(end - 1) if state.night is None else state.night)
        state.night = max(day, state.night or day)
        if end < self.train_from:
            return False
        if not state.holding:
            learning_night = night and end >= state.nights_from
            if learning_night and (norm := lasting_level(self._store.segments(), end)):
                for segment in self._store.segments():
                    self._store.flag(transaction, rebased(segment, norm))
                message = f"trips have long taken {math.exp(norm):.2g} times their usual time, which is now the norm"
                alert("quarantine-reversed", message)
            if stage := self._stage_due(live, learning_night):
                state.due.append((stage, end))
        return night and all(stage == "hourly" for stage, _ in state.due)

    def after_backfill(self, now: float, live: Release) -> None:
        """History need not wait for the end of the hour."""
        wanted = now >= self.train_from and not self._state.holding and lack_examples(self._sound())
        if wanted and (stage := self._stage_due(live, night=False)) in ("initial", "nightly"):
            self._state.due.append((stage, now))

    def _sound(self) -> list[Segment]:
        return [segment for segment in self._store.segments() if segment.trips and not segment.quarantined]

    def next_round(self, newest: float) -> tuple[Stage, float] | None:
        """An hourly round is dropped once any later round is due, or the stream is a day past it."""
        state = self._state
        state.due = [(s, t) for s, t in state.due if s != "hourly" or (t > newest - DAY_S and t == state.due[-1][1])]
        return state.due[0] if state.due else None

    def past_silence(self, now: float, until: float) -> float:
        """After a day without events every night has been learned, so the hours up to `until` need no closing."""
        resume = int(until // TICK_S) * TICK_S - HOUR_S
        if resume <= now or now - self._state.heard_at <= DAY_S + 2 * HOUR_S:
            return now
        self._state.night = self._calendar.day(resume)
        return resume

    def start_from(self, served: Release, now: float) -> None:
        """Go on from a release that was taken over. If it saw more trips than the store holds, nights wait a week."""
        self._state.due.clear()
        segments = self._store.segments()
        if trip_count(segments) < served.grown_on:
            self._state.nights_from = (segments[0].end if segments else now) + 7 * DAY_S

    def _stage_due(self, live: Release, night: bool) -> Stage | None:
        segments, sound = self._store.segments(), self._sound()
        trips, hours = trip_count(sound), len({segment.end for segment in sound})
        first = not live.grown_on and all(stage != "initial" for stage, _ in self._state.due)
        # After a backfill, a lasting change of level, or an upgrade from format 1.
        if live.grown_on and all(stage == "hourly" for stage, _ in self._state.due) and lack_examples(sound):
            return "initial"
        if (night or first) and hours >= FEWEST_HOURS and outgrown(live, sound, self._settings):
            return "initial"
        # Until there is a model, the profile is fitted again whenever the trips have doubled.
        doubled = not live.grown_on and max(2 * live.profile.trips[0], FEWEST_TRIPS) <= trips < GROWN_TRIPS
        if (
            segments
            and (night or doubled or live.version == UNTRAINED)
            and segments[-1].end > live.checkpoint.trained_at
        ):
            return "nightly"
        return None if isinstance(live.model, LinkSum) else "hourly"
