"""Smooth functions of the time of week, as tables with a row for each of the calendar's week slots."""

import numpy as np

from dseta.model_core.arrays import Floats
from dseta.model_core.events.calendar import DAY_SLOTS, HOLIDAY, WEEK_SLOTS

_KIND, _SLOT = np.divmod(np.arange(WEEK_SLOTS), DAY_SLOTS)
_HOUR = (_SLOT + 0.5) * 24 / DAY_SLOTS
# A holiday starts out as a Sunday, so that a city's first one is no surprise.
_WEEKDAY = np.eye(7)[np.minimum(_KIND, 6)]
_REST = (_KIND >= 5)[:, None]
_HOLIDAY = (_KIND == HOLIDAY)[:, None]


def _waves(count: int) -> Floats:
    angles = np.outer(_HOUR * 2 * np.pi / 24, np.arange(1, count + 1))
    return np.hstack([np.sin(angles), np.cos(angles)])


def _tents(hours: list[float]) -> Floats:
    return np.stack([np.interp(_HOUR, hours, peak, period=24) for peak in np.eye(len(hours))], axis=1)


def _curves() -> Floats:
    """Each column is scaled by how much of it a city is expected to need, so that one ridge penalty suits all."""
    level = np.ones((WEEK_SLOTS, 1))
    day = np.hstack([level, _waves(6) / np.tile(np.sqrt(np.arange(1, 7)), 2)])
    coarse = np.hstack([level, _waves(2)])
    each_day = [0.008 * coarse * flag[:, None] for flag in np.hstack([_WEEKDAY, _HOLIDAY]).T]
    return np.hstack([level, 0.04 * day, 0.025 * day * _REST, 0.015 * day * ~_REST, *each_day])


# The moments of a working day and of a day of rest at which each link has a speed of its own.
KNOTS = np.hstack([_tents([2, 6.5, 8.5, 11, 14.5, 17, 19, 21.5]) * ~_REST, _tents([4, 12, 17, 22]) * _REST]).astype(
    np.float32
)
# A basis for the curves that the whole city shares.
CURVES = _curves()
# What a model is told of the departure. The deep module is not told the day.
_OF_THE_DAY = {"wave": _waves(3), "rest": _REST, "rest_wave": _REST * _waves(1)}
_WHICH_DAY = {"weekday": _WEEKDAY, "holiday": _HOLIDAY}
CLOCK = np.hstack([*_OF_THE_DAY.values(), *_WHICH_DAY.values()]).astype(np.float32)
TIME_OF_DAY, WHICH_DAY = (
    [f"{name}/{at}" for name, columns in part.items() for at in range(columns.shape[1])]
    for part in (_OF_THE_DAY, _WHICH_DAY)
)
