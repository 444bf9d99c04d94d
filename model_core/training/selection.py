"""Training from nothing, and which kind of model to serve."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from dseta.model_core.events.calendar import Calendar
from dseta.model_core.models.base import Model
from dseta.model_core.models.weights import class_of, new_model
from dseta.model_core.settings import AUTO, KINDS
from dseta.model_core.training import guard, stages, thin_training
from dseta.model_core.training.context import TrainingContext
from dseta.model_core.training.history import trip_count
from dseta.model_core.training.optimizer import fit

HOLDOUT_TRIPS = 20_000  # the latest trips, of which the held-out ones judge a first model
REVISION_SCALE = 0.1


@dataclass(frozen=True)
class Choice:
    model: Model
    reason: str


def kinds_to_try(setting: str, trips: int) -> list[str]:
    """The first is the one to serve unless another is clearly better."""
    if setting != AUTO:
        return [setting]
    return [kind for kind in KINDS if trips < class_of(kind).spec.auto_below_trips]


def first_choice(context: TrainingContext) -> Choice:
    kinds = kinds_to_try(context.settings.model, trip_count(context.segments))
    models = {kind: first_model(context, kind) for kind in kinds}
    choice = choose(models, context.holdout(HOLDOUT_TRIPS), context.calendar)
    revise(context, choice.model)
    return choice


def first_model(context: TrainingContext, kind: str) -> Model:
    """One that has not learned from the trips of `context.holdout(HOLDOUT_TRIPS)`."""
    if context.delegate and class_of(kind).spec.distributed:
        return context.delegate(context, kind)
    context, recent = context.with_features(), context.latest(HOLDOUT_TRIPS)
    model = new_model(kind, context.network, int(context.time), context.features)
    if model.spec.scheme == "epochs":
        return thin_training.train(model, context, context.trips(recent))
    return stages.initial(context, model, recent) if model.spec.scheme else model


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
    if model.spec.scheme:
        recent = context.latest(HOLDOUT_TRIPS)
        fit(model, replace(context, features=model.features).replay([recent]), context.count(recent), REVISION_SCALE)
    return model
