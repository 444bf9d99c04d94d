"""The whole loop on San Francisco, through Apache Kafka: `python -m benchmarks.loop`."""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.folders import DATA
from tests.support.kafka import Broker
from tests.support.loop import largest_difference_s, run_loop

CITY = DATA / "san-francisco"


def main():
    with TemporaryDirectory() as folder, Broker(Path(folder, "kafka"), jvm_flags=["-Xmx1g"]) as broker:
        files = CITY / "links.csv", CITY / "trips.parquet", CITY / "traffic.parquet"
        store = Path(folder, "store")
        loop = run_loop(broker.address, "sf", *files, "America/Los_Angeles", store, "2008-05-26", timeout_s=7200)
    print(f"{loop.trips} trips ({loop.late_trips} late) learned in {loop.duration_s:.0f} s")
    for number, load in enumerate(loop.loads, 1):
        stages = Counter(version.rpartition("-")[0] for version in load.versions[1:])
        print(f"worker {number}: {load.requests} requests, {len(load.failures)} failed; versions seen: {dict(stages)}")
    print(f"with a worker started afterwards, ETAs differ by at most {largest_difference_s(loop):.2g} s")
    if loop.learner_exit or any(load.failures for load in loop.loads):
        sys.exit("the loop failed")


if __name__ == "__main__":
    main()
