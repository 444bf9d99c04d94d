"""A checksum says that an update arrived whole. These checks say whether it can be served."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple

import numpy as np
from polars.exceptions import PanicException

from dseta.model_core.errors import FormatError
from dseta.model_core.events.fields import LABELS, NUMBERS
from dseta.model_core.events.records import Routes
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
    if not all(0 <= time < LAST_TIME for time in (snapshot.clock, snapshot.trained_at, snapshot.traffic_at or 0)):
        raise ValueError("its times are out of range")
    if not all(0 < factor < math.inf for factor in astuple(snapshot.calibration)):
        raise ValueError("its calibration is out of range")
    if not isinstance(snapshot.version, str):
        raise ValueError("its version is not text")
    release = snapshot.release
    if not before or release.profile is not before.release.profile:
        _validate_profile(release.profile, Profile.blank(snapshot.network))
    if not before or release.model is not before.release.model:
        for name, weight in release.model.named_parameters():
            if not np.isfinite(weight.detach().numpy()).all():
                raise ValueError(f"its weights {name} are not finite")
    if not np.isfinite(snapshot.predict(_trial_route(snapshot))).all():
        raise ValueError("it gives answers that are not finite")


def _validate_profile(profile: Profile, blank: Profile) -> None:
    """The kernels that read it check no bounds."""
    shapes = {name: array.shape for name, array in blank.arrays().items()}
    drivers = max(len(profile.drivers), 1)
    shapes |= {"drivers": (drivers,), "habits": (drivers, blank.habits.shape[1])}
    for name, array in profile.arrays().items():
        if array.shape != shapes[name] or not np.isfinite(array).all():
            raise ValueError(f"its profile's {name} is misshapen or not finite")


def _trial_route(snapshot: Snapshot) -> Routes:
    links = np.linspace(0, len(snapshot.network) - 1, 16, dtype=np.int32)
    context = np.zeros((1, len(LABELS)), np.int64), np.full((1, len(NUMBERS)), np.nan, np.float32)
    return Routes(links, np.array([0, len(links)]), np.array([float(snapshot.clock)]), *context)
