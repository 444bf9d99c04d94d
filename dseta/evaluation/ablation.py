"""DSETA's table 3 and §4.6: the scheme with one part taken out, and with hourly updates that fail."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
from rich.progress import Progress

from dseta.evaluation.departures import Departures
from dseta.model_core.arrays import Floats
from dseta.model_core.events.messages import Stage
from dseta.model_core.models.base import Model
from dseta.model_core.models.weights import clone
from dseta.model_core.training import rounds, selection, stages
from dseta.model_core.training.context import TrainingContext
from dseta.streams.engine import Engine

# From a context and the model to start from, to a model that passed the guard or None.
Round = Callable[[TrainingContext, Model], Model | None]

FAILURE_SHARES = (0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True, eq=False)
class Ablation:
    """Each variant lives through the test days again from the same first model, on the same stored inputs."""

    engine: Engine
    departures: Departures
    first: Model
    start: float
    driven: bool
    progress: Progress

    def variants(self) -> dict[str, Floats]:
        if not self.first.spec.scheme:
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
        def unreliable(share: float, context: TrainingContext, last: Model) -> Model | None:
            return None if context.random().spawn(1)[0].random() < share else _hour(context, last)

        shares = FAILURE_SHARES if self.first.spec.scheme else ()
        tracked = self.progress.track(shares, description="Failing updates")
        return {share: self._live(partial(unreliable, share), self._usual_night) for share in tracked}

    @cached_property
    def _usual_night(self) -> Round:
        """Hourly updates never reach a nightly model, so most variants can share theirs."""
        at = cache(lambda time, last: _night(self._context("nightly", time), last))
        return lambda context, last: at(context.time, last)

    def _context(self, stage: Stage, time: float) -> TrainingContext:
        return replace(self.engine.context(stage, time), driven=self.driven)

    def _live(self, hour: Round | None, night: Round | None) -> Floats:
        calendar, time, etas = self.engine.calendar, self.start, []
        base = model = self.first
        while time <= self.departures.inputs.routes.depart[-1]:
            start, time = time, calendar.hour_after(time)
            etas.append(self.departures.eta_s(model, calendar, start, time))
            if night and calendar.day(time) > calendar.day(start):
                if newer := night(self._context("initial" if night is _retrain else "nightly", time), base):
                    base = model = newer
            elif hour:
                model = hour(self._context("hourly", time), model) or model
        return np.concatenate(etas)


def _hour(context: TrainingContext, last: Model, isolated: bool = True) -> Model | None:
    last = last if isolated else clone(last)  # with the same rows as the copy that is trained
    model = stages.hourly(context, last, isolated)
    return None if model is None or rounds.hourly_fault(context, model, last) else model


def _night(context: TrainingContext, last: Model, distillation: float = stages.DISTILLATION) -> Model | None:
    model = stages.nightly(context, last, distillation)
    return None if rounds.nightly_fault(context, model, last) else model


def _night_without_replay(context: TrainingContext, last: Model) -> Model | None:
    return _night(replace(context, settings=context.settings.model_copy(update={"replay_days": 1})), last)


def _retrain(context: TrainingContext, last: Model) -> Model:
    return selection.revise(context, selection.first_model(context, last.kind))
