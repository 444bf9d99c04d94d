"""The spatial scan, on trips that each drive two patches."""

import numpy as np
import pytest

from dseta.model_core.traffic.districts import REGIONS_OF, scan
from dseta.model_core.traffic.journal import ENTRY, SLOT_MIN

MINUTE = 28_000_000
PATCHES = 4 * 1032 * np.arange(12)  # each in a square of its own, at every scale below the city's


def factors_found(true_factors):
    random, evidence = np.random.default_rng(0), []
    for driver in range(1, 1500):
        driven = random.choice(len(PATCHES), 2, replace=False)
        error = np.log(true_factors[driven].mean()) + random.normal(0, 0.1)
        when = MINUTE, MINUTE // SLOT_MIN - 2
        evidence += [(driver, *when, error, -0.15), *((patch, *when, error, 0.5) for patch in PATCHES[driven])]
    found = scan(np.array(evidence, ENTRY), 0, np.empty(0, ENTRY), np.zeros_like)
    return 1 + (REGIONS_OF[PATCHES, :, None] == found["key"]).sum(axis=1) @ found["value"]


@pytest.mark.parametrize("slowed", [{}, {3: 2.0}, {3: 2.0, 8: 1.5}])
def test_the_scan_finds_how_much_each_patch_is_slowed(slowed):
    true_factors = np.array([slowed.get(at, 1.0) for at in range(len(PATCHES))])
    # It stops short, once what is left is no longer significant.
    assert factors_found(true_factors) == pytest.approx(true_factors, rel=0.05)
