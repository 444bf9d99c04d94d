"""What a new user waits for, run as they would run it, beside another checkout of dseta.

python -m benchmarks.waits OTHER_CHECKOUT [worker] [demo] [backtest]
"""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from tests.support.folders import DATA

OURS = Path(__file__).parents[1]
ANSWER_ONCE = """
import sys, dseta
print(dseta.load(sys.argv[1]).predict({"links": [1]})["eta_s"], "torch" * ("torch" in sys.modules))
"""


def run(checkout, *arguments, core=None):
    """The output, the wall and CPU seconds, and the peak memory in MB."""
    held = [] if core is None else ["taskset", "--cpu-list", str(core)]
    with TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            [*held, sys.executable, *map(str, arguments)],
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdout=output,
            stderr=output,
        )
        _, status, used = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - began
        output.seek(0)
        text = output.read()
    assert status == 0, text
    return text, wall_s, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6


def files(city, zone, test_from):
    found = (f"--{path.stem}={path}" for path in (DATA / city).glob("t*.parquet") if path.stem in ("trips", "traffic"))
    return (
        f"--network={DATA / city}/links.csv",
        *found,
        f"--timezone={zone}",
        f"--test-from={test_from}",
    )


def worker(other, out):
    """A process that loads Porto's model and answers once. Each version loads the model that it trained."""
    for checkout in (OURS, other):
        run(checkout, "-m", "dseta", "backtest", *files("porto", "Europe/Lisbon", "2014-06-30"), f"--out={out}")
        runs = [run(checkout, "-c", ANSWER_ONCE, out / "model.safetensors") for _ in range(5)]
        text, _, cpu_s, memory = min(runs, key=lambda each: each[2])
        print(f"  {checkout}: {cpu_s:.2f} s of CPU, {memory:.0f} MB, {'with' if 'torch' in text else 'no'} torch")


def timed(other, out, *arguments):
    """Ours on all cores. Then both at once, each held to a core of its own, where the other version is quickest."""

    def once(checkout, core=None):
        # A version that knows no other question asks about the route as driven.
        asking = arguments[0] == "backtest" and "--ask" in run(checkout, "-m", "dseta", "backtest", "--help")[0]
        flags = f"--out={out}/{core}", *["--ask=driven"] * asking
        text, wall_s, cpu_s, memory = run(checkout, "-m", "dseta", *arguments, *flags, core=core)
        error, cores = re.search(r"[\d,]+ +([\d.]+ s) +[\d.]+%", text)[1], "all cores" if core is None else "one core"
        print(f"  {checkout}, {cores}: {wall_s:.0f} s, {cpu_s:.0f} s of CPU, {memory:.0f} MB; MAE {error}", flush=True)

    once(OURS)
    with ThreadPoolExecutor() as pool:
        list(pool.map(once, (OURS, other), os.sched_getaffinity(0)))


def demo(other, out):
    timed(other, out, "demo")


def backtest(other, out):
    timed(other, out, "backtest", *files("san-francisco", "America/Los_Angeles", "2008-05-26"))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (worker, demo, backtest)}
    for name in sys.argv[2:] or parts:
        print(name, flush=True)
        with TemporaryDirectory() as scratch:
            parts[name](Path(sys.argv[1]).resolve(), Path(scratch))
