"""Training from nothing, and which kind of model to serve."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from dseta.model_core.events.calendar import Calendar
from dseta.model_core.models.base import LinkSum, Model
from dseta.model_core.models.dagrn import Dagrn
from dseta.model_core.models.weights import new_model
from dseta.model_core.models.wide_deep import WideDeep
from dseta.model_core.settings import AUTO
from dseta.model_core.training import guard, stages, thin_training
from dseta.model_core.training.context import TrainingContext
from dseta.model_core.training.history import latest, trip_count
from dseta.model_core.training.optimizer import fit

DAGRN_TRIPS = 6000  # `auto` trains no DAGRN on this many
HOLDOUT_TRIPS = 20_000  # the latest trips, of which the held-out ones judge a first model
REVISION_PACE = 0.1


@dataclass(frozen=True)
class Choice:
    model: Model
    reason: str


def kinds_to_try(setting: str, trips: int) -> list[str]:
    """The first is the one to serve unless another is clearly better."""
    if setting != AUTO:
        return [setting]
    return [Dagrn.kind, WideDeep.kind, LinkSum.kind] if trips < DAGRN_TRIPS else [WideDeep.kind, LinkSum.kind]


def first_model(context: TrainingContext, kind: str) -> Model:
    """One that has not learned from the trips of `context.holdout(HOLDOUT_TRIPS)`."""
    recent = latest(context.segments, HOLDOUT_TRIPS)
    if kind == WideDeep.kind:
        return context.delegate(context, None) if context.delegate else stages.initial(context, kind, recent)
    model = new_model(kind, context.network, seed=int(context.time))
    return thin_training.train(model, context, context.trips(recent)) if isinstance(model, Dagrn) else model


def choose(models: Mapping[str, Model], holdout: pl.DataFrame, calendar: Calendar) -> Choice:
    """A few hundred trips cannot tell close rivals apart, so the first stands unless it is clearly beaten."""
    sound = {kind: model for kind, model in models.items() if not guard.not_finite(model)} or models
    errors_s = {kind: guard.errors_s(model, holdout, calendar).mean() for kind, model in sound.items()}
    scores = ", ".join(f"{kind} {errors_s[kind]:.1f} s" if kind in sound else f"{kind} failed" for kind in models)
    evidence = f"mean error on {len(holdout)} held-out trips: {scores}"
    usual, *rivals = sound
    if len(models) == 1:
        return Choice(sound[usual], f"{usual} is the setting ({evidence})")
    better = [kind for kind in rivals if guard.clearly_worse(sound[usual], sound[kind], holdout, calendar)]
    if not better:
        return Choice(sound[usual], f"{usual} suits this many trips, and none was clearly better ({evidence})")
    best = min(better, key=errors_s.__getitem__)
    return Choice(sound[best], f"{best} was clearly better than {usual} ({evidence})")


def revise(context: TrainingContext, model: Model) -> Model:
    """Once a model has been judged, a gentle pass over all the recent trips teaches it the held-out ones too."""
    if not isinstance(model, LinkSum):
        recent = latest(context.segments, HOLDOUT_TRIPS)
        fit(model, model, context.replay([recent]), trip_count(recent), REVISION_PACE)
    return model
