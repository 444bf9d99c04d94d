"""What can be told of a trace without the map. `fixes` is [fixes, 3]: metres east and north, and rising times."""

import math

from dseta.model_core.arrays import Floats
from dseta.model_core.arrays.kernels import kernel

PARKING_M, PARKING_S = 25.0, 90.0  # a stay this close and this long at either end is not part of the trip


@kernel
def distance(fixes: Floats, a: int, b: int) -> float:
    return math.sqrt((fixes[a, 0] - fixes[b, 0]) ** 2 + (fixes[a, 1] - fixes[b, 1]) ** 2)


@kernel
def leave_parking(fixes: Floats, start: int, stop: int) -> int:
    """The fix at which the vehicle sets off."""
    last = start
    while last + 1 < stop and distance(fixes, start, last + 1) < PARKING_M:
        last += 1
    return last if fixes[last, 2] - fixes[start, 2] >= PARKING_S else start


@kernel
def is_spike(fixes: Floats, fix: int, start: int, stop: int) -> bool:
    """Whether the trace darts to this fix and back, far faster than it moves on either side."""
    if stop - start < 3:
        return False
    if fix in (start, stop - 1):  # with one leg to judge by, ask for more
        leg, beside = (fix, fix + 1) if fix == start else (fix - 1, fix - 2)
        return _speed(fixes, leg, leg + 1) > 3 * max(_speed(fixes, beside, beside + 1), 10.0)
    if distance(fixes, fix - 1, fix + 1) > 0.7 * (distance(fixes, fix - 1, fix) + distance(fixes, fix, fix + 1)) - 100:
        return False
    usual = 10.0
    for a, b in ((fix - 2, fix - 1), (fix - 1, fix + 1), (fix + 1, fix + 2)):
        if start <= a and b < stop:
            usual = max(usual, _speed(fixes, a, b))
    return min(_speed(fixes, fix - 1, fix), _speed(fixes, fix, fix + 1)) > 1.5 * usual


@kernel
def _speed(fixes: Floats, a: int, b: int) -> float:
    return distance(fixes, a, b) / float(fixes[b, 2] - fixes[a, 2])
