"""A round of training from start to verdict: a stage, and then the guard."""

from dataclasses import dataclass, replace

from dseta.model_core.events.messages import Stage, Verdict
from dseta.model_core.models.base import LinkSum, Model
from dseta.model_core.releases.release import Release, version_of
from dseta.model_core.settings import AUTO, LearningSettings
from dseta.model_core.traffic.profile import Profile
from dseta.model_core.training import guard, selection, stages
from dseta.model_core.training.context import TrainingContext
from dseta.model_core.training.cross_fit import cross_fit, fit_profile
from dseta.model_core.training.history import trip_count

# A model is trained afresh each time the stored trips double, until it has been trained on more than this many.
GROWN_TRIPS = 50_000


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict | None = None  # None when there was nothing to learn from
    release: Release | None = None  # None unless accepted


def outgrown(release: Release, trips: int, settings: LearningSettings) -> bool:
    """Whether it is time to train a model from nothing. In between, the kind of model cannot flap."""
    serving = release.model.kind
    if settings.model == LinkSum.kind:
        return serving != LinkSum.kind and trips > 0
    unwanted = serving == LinkSum.kind or settings.model not in (AUTO, serving)
    return trips >= settings.min_trips and (unwanted or 2 * release.grown_on <= min(trips, 2 * GROWN_TRIPS))


def run_round(stage: Stage, context: TrainingContext, live: Release) -> Outcome:
    return {"initial": _initial, "hourly": _hourly, "nightly": _nightly}[stage](context, live)


def _initial(context: TrainingContext, live: Release) -> Outcome:
    judged = cross_fit(context.network, context.calendar, context.history, context.segments, context.tick)
    context = replace(context, segments=[segment for segment in judged if not segment.quarantined])
    trips = trip_count(context.segments)
    if not trips:
        return Outcome()
    kinds = selection.kinds_to_try(context.settings.model, trips)
    models = {kind: selection.first_model(context, kind) for kind in kinds}
    choice = selection.choose(models, context.holdout(selection.HOLDOUT_TRIPS), context.calendar)
    selection.revise(context, choice.model)
    release = Release(version_of("initial", context.time), context.time, _profile(context), choice.model, trips)
    return _judged("initial", release, trips, guard.not_finite(release.model, release.profile), choice.reason)


def _hourly(context: TrainingContext, live: Release) -> Outcome:
    model = stages.hourly(context, live.model)
    if model is None:
        return Outcome()
    fault = hourly_fault(context, model, live.model)
    return _judged("hourly", live.hourly(context.time, model), len(stages.last_hour(context)), fault)


def _nightly(context: TrainingContext, live: Release) -> Outcome:
    last, trips = live.checkpoint, trip_count(context.segments)
    # A store that began with another's model has too little, in its first week, to better that one's profile.
    young = len({segment.day for segment in context.segments}) < 7 and trips < last.profile.trips[0]
    profile = last.profile if young else _profile(context)
    model: Model = last.model if not last.model.spec.scheme or not trips else _tonight(context, last.model)
    fault = guard.not_finite(model, profile) or (
        None if model is last.model else nightly_fault(context, model, last.model)
    )
    release = Release(version_of("nightly", context.time), context.time, profile, model, last.grown_on)
    return _judged("nightly", release, trips, fault)


def _tonight(context: TrainingContext, last_night: Model) -> Model:
    train = context.delegate if context.delegate and last_night.spec.distributed else stages.nightly
    return train(context, last_night)


def hourly_fault(context: TrainingContext, model: Model, last: Model) -> str | None:
    return (
        guard.not_finite(model.deep)
        or guard.moved_too_far(model, last)
        or guard.clearly_worse(model, last, context.holdout(2000), context.calendar)
    )


def nightly_fault(context: TrainingContext, model: Model, last: Model) -> str | None:
    holdout = context.holdout(max(trip_count(stages.last_day(context)), 1000))
    return guard.clearly_worse(model, last, holdout, context.calendar)


def _profile(context: TrainingContext) -> Profile:
    return fit_profile(context.network, context.calendar, context.history, context.segments)


def _judged(stage: Stage, release: Release, trips: int, fault: str | None, merit: str = "passed the guard") -> Outcome:
    verdict = Verdict(release.trained_at, stage, release.version, release.model.kind, trips, not fault, fault or merit)
    return Outcome(verdict, None if fault else release)
