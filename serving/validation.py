"""A checksum says that an update arrived whole. These checks say whether it can be served."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from polars.exceptions import PanicException

from dseta.model_core.errors import FormatError
from dseta.model_core.events.fields import LABELS, NUMBERS
from dseta.model_core.events.records import Question, Routes
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.traffic.profile import Profile

LAST_TIME = 2**33  # in the 23rd century


@contextmanager
def validating(name: str) -> Iterator[None]:
    """Whatever fails in the block becomes a FormatError about `name`, since it would fail the same way again."""
    try:
        yield
    except FormatError:
        raise
    except (Exception, PanicException) as error:
        raise FormatError(f"{name} is unusable: {error!s:.200}") from error


def validate(snapshot: Snapshot, before: Snapshot | None = None) -> None:
    """For a `validating` block. What it shares with `before` has been checked already."""
    times = snapshot.clock, snapshot.trained_at, snapshot.release.learned_until, snapshot.traffic_at or 0
    if not all(0 <= time < LAST_TIME for time in times):
        raise ValueError("its times are out of range")
    if not (
        all(0 < factor < math.inf for factor in snapshot.calibration.factors)
        and snapshot.calibration.distribution.sound
    ):
        raise ValueError("its calibration is out of range")
    if not isinstance(snapshot.version, str):
        raise ValueError("its version is not text")
    checked = [part for estimator in before.release.estimators for part in estimator] if before else []
    for profile, model in snapshot.release.estimators:
        if profile not in checked:
            _validate_profile(profile, Profile.blank(snapshot.network))
        for name, weight in model.weights().items() if model not in checked else ():
            if not np.isfinite(weight).all():
                raise ValueError(f"its weights {name} are not finite")
    trials = _trial_routes(snapshot)
    if not all(np.isfinite(snapshot.answer(snapshot.inputs(trials[at : at + 1]))).all() for at in range(len(trials))):
        raise ValueError("it gives answers that are not finite")


def _validate_profile(profile: Profile, blank: Profile) -> None:
    """The kernels that read it check no bounds."""
    shapes = {name: array.shape for name, array in blank.arrays().items()}
    drivers = max(len(profile.drivers), 1)
    shapes |= {"drivers": (drivers,), "habits": (drivers, blank.habits.shape[1])}
    lines = max(len(profile.lines), 1)
    shapes |= {"lines": (lines,), "line_offsets": (lines + 1,), "line_links": (profile.line_offsets.max(initial=0),)}
    for name, array in profile.arrays().items():
        if array.shape != shapes[name] or not np.isfinite(array).all():
            raise ValueError(f"its profile's {name} is misshapen or not finite")


def _trial_routes(snapshot: Snapshot) -> Routes:
    """One for each estimator."""
    links = np.linspace(0, len(snapshot.network) - 1, 16, dtype=np.int32)
    context = np.zeros((2, len(LABELS)), np.int64), np.full((2, len(NUMBERS)), np.nan, np.float32)
    questions = np.array([Question.PLANNED, Question.DRIVEN], np.int8)
    return Routes(np.tile(links, 2), len(links) * np.arange(3), np.full(2, float(snapshot.clock)), *context, questions)
