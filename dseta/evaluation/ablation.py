"""DSETA's table 3 and §4.6: the scheme with one part taken out, and with hourly updates that fail."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
from rich.progress import Progress

from dseta.evaluation.departures import Departures
from model_core.arrays import Floats
from model_core.models.base import LinkSum, Model
from model_core.models.weights import clone
from model_core.training import rounds, selection, stages
from model_core.training.course import Course
from streams.engine import Engine

# From a course and the model to start from, to a model that passed the guard or None.
Round = Callable[[Course, Model], Model | None]

FAILURE_SHARES = (0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True, eq=False)
class Ablation:
    """Each variant lives through the test days again from the same first model, on the same stored inputs."""

    engine: Engine
    departures: Departures
    first: Model
    start: float
    progress: Progress

    def variants(self) -> dict[str, Floats]:
        if isinstance(self.first, LinkSum):
            return {}
        schemes: dict[str, tuple[Round | None, Round | None]] = {
            "No hourly updates": (None, self._usual_night),
            "No nightly updates": (_hour, None),
            "Retrained from nothing every night": (None, _retrain),
            "No parameter isolation": (partial(_hour, isolated=False), self._usual_night),
            "No replay of earlier days": (_hour, _night_without_replay),
            "No distillation": (_hour, partial(_night, distillation=0)),
        }
        return {name: self._live(*schemes[name]) for name in self.progress.track(schemes, description="Ablations")}

    def failure_sweep(self) -> dict[float, Floats]:
        def unreliable(share: float, course: Course, last: Model) -> Model | None:
            return None if course.random().spawn(1)[0].random() < share else _hour(course, last)

        shares = () if isinstance(self.first, LinkSum) else FAILURE_SHARES
        tracked = self.progress.track(shares, description="Failing updates")
        return {share: self._live(partial(unreliable, share), self._usual_night) for share in tracked}

    @cached_property
    def _usual_night(self) -> Round:
        """Hourly updates never reach a nightly model, so most variants can share theirs."""
        at = cache(lambda time, last: _night(self.engine.course("nightly", time), last))
        return lambda course, last: at(course.time, last)

    def _live(self, hour: Round | None, night: Round | None) -> Floats:
        calendar, time, etas = self.engine.calendar, self.start, []
        base = model = self.first
        while time <= self.departures.inputs.routes.depart[-1]:
            start, time = time, calendar.hour_after(time)
            etas.append(self.departures.eta_s(model, calendar, start, time))
            if night and calendar.day(time) > calendar.day(start):
                if newer := night(self.engine.course("initial" if night is _retrain else "nightly", time), base):
                    base = model = newer
            elif hour:
                model = hour(self.engine.course("hourly", time), model) or model
        return np.concatenate(etas)


def _hour(course: Course, last: Model, isolated: bool = True) -> Model | None:
    last = last if isolated else clone(last)  # with the same rows as the copy that is trained
    model = stages.hourly(course, last, isolated)
    return None if model is None or rounds.hourly_fault(course, model, last) else model


def _night(course: Course, last: Model, distillation: float = stages.DISTILLATION) -> Model | None:
    model = stages.nightly(course, last, distillation)
    return None if rounds.nightly_fault(course, model, last) else model


def _night_without_replay(course: Course, last: Model) -> Model | None:
    return _night(replace(course, settings=course.settings.model_copy(update={"replay_days": 1})), last)


def _retrain(course: Course, last: Model) -> Model:
    return selection.revise(course, selection.first_model(course, last.kind))
