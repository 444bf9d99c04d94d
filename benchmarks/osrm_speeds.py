"""What OSRM gains from exported speeds, in simulated traffic on Monaco: `python -m benchmarks.osrm_speeds`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.support.folders import DATA
from tests.support.osrm import before_and_after


def main():
    with TemporaryDirectory() as folder:
        before, after = before_and_after(DATA / "osm/monaco.osm.pbf", Path(folder), trips=6000, days=3, queries=1000)
    scaled = before * [np.median(before[:, 1] / before[:, 0]), 1]
    print(f"{len(before):,} fresh routes")
    for name, seconds in {"stock": before, "stock, times one factor": scaled, "exported speeds": after}.items():
        osrm_s, true_s = seconds.T
        error_s = osrm_s - true_s
        print(
            f"{name:25}MAE {abs(error_s).mean():.1f} s, bias {error_s.mean():+.1f} s, true mean {true_s.mean():.0f} s"
        )


if __name__ == "__main__":
    main()
