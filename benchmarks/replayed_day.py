"""How long the example of docs/testing.md takes as a project of its own, and what the plugin costs other tests."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

PAGE = Path(__file__).parents[1] / "docs" / "testing.md"
RUNS = 3


def timed(folder: str, *arguments: str) -> str:
    """Medians. The first run, which may fill numba's and Python's caches, is not counted."""

    def clocks() -> tuple[float, float]:
        return time.perf_counter(), os.times().children_user + os.times().children_system

    readings = []
    for _ in range(RUNS + 1):
        subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=folder, check=True, capture_output=True)
        readings.append(clocks())
    wall_s, cpu_s = np.median(np.diff(readings, axis=0), axis=0)
    return f"{wall_s:.2f} s ({cpu_s:.2f} s of CPU)"


def main() -> None:
    with TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-m", "dseta", "record", "--simulated", "--out", f"{folder}/day.dseta"], check=True
        )
        Path(folder, "test_day.py").write_text(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[0])
        Path(folder, "test_other.py").write_text("def test_other(): assert 1 + 1 == 2\n")
        print(f"a replayed day: {timed(folder, 'test_day.py')}")
        print(f"an unrelated test: {timed(folder, 'test_other.py')}")
        print(f"the same without the plugin: {timed(folder, 'test_other.py', '-p', 'no:dseta')}")


if __name__ == "__main__":
    main()
