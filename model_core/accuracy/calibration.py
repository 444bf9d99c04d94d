"""From a model's output to an answer in seconds, with an interval that is kept honest as trips arrive."""

from dataclasses import dataclass

import numpy as np

from dseta.model_core.arrays import Floats
from dseta.model_core.arrays.kernels import kernel

TAIL = 0.1  # the share of trips that should fall below p10, and above p90
GAIN = 2.0  # about the change in log width that moves a tail's share by one
MEMORY_TRIPS = 600


@dataclass(frozen=True)
class Calibration:
    """Factors on the two halves of the model's interval."""

    below: float = 1.0
    above: float = 1.0

    def seconds(self, output: Floats) -> Floats:
        """[routes, 3]: eta, p10 and p90."""
        return _seconds(output, self.below, self.above)

    def after(self, duration_s: Floats, p10_s: Floats, p90_s: Floats) -> Calibration:
        """Widen the half that too many of these trips fell outside, and narrow the one that too few did."""
        if not len(duration_s):
            return self
        missed = np.array([(duration_s < p10_s).mean(), (duration_s > p90_s).mean()])
        step = GAIN * len(duration_s) / (len(duration_s) + MEMORY_TRIPS)
        factors = np.array([self.below, self.above]) * np.exp(step * (np.minimum(missed, 3 * TAIL) - TAIL))
        return Calibration(*np.clip(factors, 0.2, 5).tolist())


@kernel
def _seconds(output: Floats, below: float, above: float) -> Floats:
    seconds = np.empty((len(output), 3))
    for row, (eta, down, up) in enumerate(output):
        seconds[row, 0] = np.exp(np.maximum(eta, 0.0))
        seconds[row, 1] = seconds[row, 0] * np.exp(-below * np.minimum(np.exp(down), 2.0))
        seconds[row, 2] = seconds[row, 0] * np.exp(above * np.minimum(np.exp(up), 2.0))
    return seconds
