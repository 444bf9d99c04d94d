"""A long seeded run of faults on Apache Kafka, with real processes: `python -m benchmarks.faults [--disk DIR]`."""

import argparse
import logging
import re
import shutil
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import mkdtemp

from dseta.serving.kafka import Cluster
from tests.support.faults.kinds import FAULTS
from tests.support.faults.run import run_faults
from tests.support.kafka import Broker

LARGEST_DISK = 1 << 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--disk", type=Path, help="an empty file system of up to 1 GiB, which will be filled")
    parser.add_argument("--only", default="", metavar="PATTERN", help="only the faults whose names match it")
    options = parser.parse_args()
    if options.disk and shutil.disk_usage(options.disk).total > LARGEST_DISK:
        sys.exit(f"{options.disk} is on a file system of over 1 GiB, which is not one to fill")
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    logging.getLogger("dseta.serving.kafka").disabled = True  # the feed's complaints while the broker is down

    folder, start = Path(mkdtemp(prefix="dseta-faults-")), time.monotonic()
    logging.info("the logs are in %s until the run has passed", folder)
    faults = [name for name, (_, times) in FAULTS.items() for _ in range(times) if re.search(options.only, name)]
    with Broker(folder / "kafka") as broker:
        audit = run_faults(Cluster(broker.address, "faults"), folder, faults, options.seed, broker, options.disk)

    print(f"{len(faults)} faults in {time.monotonic() - start:.0f} s")
    counts = dict(Counter(faults)) | audit.totals
    for name, count in (counts | {name: len(found) for name, found in audit.breaches.items()}).items():
        print(f"{count:10,}  {name}")
    if breaches := {name: found[:5] for name, found in audit.breaches.items() if found}:
        sys.exit(f"the guarantees were broken: {breaches}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
