"""DSETA §3.4.4: the checks that a new model must pass before it serves."""

import numpy as np
import polars as pl

from dseta.model_core.accuracy.metrics import absolute_errors_s
from dseta.model_core.arrays import Floats
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.events.records import Question
from dseta.model_core.models.base import Model
from dseta.model_core.models.module import Module
from dseta.model_core.traffic.inputs import Inputs
from dseta.model_core.traffic.profile import Profile

MOST_MOVEMENT = 0.1  # of the weights' norm, in one hourly update
TOLERANCE = 0.02  # of the error on held-out trips
FEWEST_TRIPS = 20  # for a question to be judged alone
SURE = 2.0  # standard errors


def errors_s(model: Model, holdout: pl.DataFrame, calendar: Calendar) -> Floats:
    return absolute_errors_s(holdout["duration_s"].to_numpy(), model.eta_s(Inputs.of(holdout), calendar))


def not_finite(model: Module, profile: Profile | None = None) -> str | None:
    arrays = [*model.weights().values(), *(profile.arrays().values() if profile else ())]
    return None if all(np.isfinite(array).all() for array in arrays) else "its weights are not finite"


def moved_too_far(candidate: Model, last: Model) -> str | None:
    pairs = list(zip(candidate.weights().values(), last.weights().values(), strict=True))
    change = np.linalg.norm([np.linalg.norm(new - old) for new, old in pairs if new is not old])
    movement = change / np.linalg.norm([np.linalg.norm(old) for _, old in pairs])
    return f"it moved the weights by {movement:.2g} of their norm" if movement > MOST_MOVEMENT else None


def clearly_worse(candidate: Model, last: Model, holdout: pl.DataFrame, calendar: Calendar) -> str | None:
    """The norm says little beside a large embedding table, so the two are also tried on trips that neither has seen."""
    if holdout.is_empty():
        return None
    errors = errors_s(candidate, holdout, calendar), errors_s(last, holdout, calendar)
    questions = holdout["question"].to_numpy()
    groups = {each.name.lower(): questions == each for each in Question if (questions == each).sum() >= FEWEST_TRIPS}
    for name, rows in (groups or {"all questions": questions >= 0}).items():
        new, old = (each[rows] for each in errors)
        # One wild answer makes the difference uncertain, and must not pass for that reason.
        doubt = min(SURE * np.std(new - old) / np.sqrt(len(new)), old.mean() / 2)
        if not new.mean() - old.mean() <= max(doubt, TOLERANCE * old.mean()):
            trips = f"{len(new)} held-out trips ({name})"
            return f"its error on {trips} is {new.mean():.1f} s, against {old.mean():.1f} s"
    return None
