import numpy as np
import pytest
from scipy import optimize

from dseta.model_core.arrays.lbfgs import minimum


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_minimum_that_scipy_finds(seed):
    random = np.random.default_rng(seed)
    matrix, target = random.normal(0, 0.1, (300, 100)), random.standard_cauchy(300)

    def loss(point):
        softened = np.hypot(1, error := matrix @ point - target)
        return softened.sum() + point @ point / 2, (error / softened @ matrix + point).astype(point.dtype)

    expected = optimize.minimize(loss, np.zeros(100), jac=True).x
    assert minimum(loss, np.zeros(100, np.float32), 35) == pytest.approx(expected, abs=1e-3)
