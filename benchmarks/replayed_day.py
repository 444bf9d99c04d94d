"""How long the example of docs/testing.md takes as a project of its own, and what the plugin costs other tests."""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

PAGE = Path(__file__).parents[1] / "docs" / "testing.md"
RUNS = 5


def median_s(folder: str, *arguments: str) -> float:
    """The first run, which may fill numba's and Python's caches, is not counted."""
    times = []
    for _ in range(RUNS + 1):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=folder, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main() -> None:
    with TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-m", "dseta", "record", "--simulated", "--out", f"{folder}/day.dseta"], check=True
        )
        Path(folder, "test_day.py").write_text(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[0])
        Path(folder, "test_other.py").write_text("def test_other(): assert 1 + 1 == 2\n")
        print(f"a replayed day: {median_s(folder, 'test_day.py'):.2f} s")
        print(f"an unrelated test: {median_s(folder, 'test_other.py'):.2f} s")
        print(f"the same without the plugin: {median_s(folder, 'test_other.py', '-p', 'no:dseta'):.2f} s")


if __name__ == "__main__":
    main()
