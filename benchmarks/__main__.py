"""Every benchmark in turn, each in a process of its own: `python -m benchmarks [NAME...]`."""

import subprocess
import sys

SPEED = (
    "serving_http",
    "library",
    "routing",
    "against_osrm",
    "queries",
    "training",
    "ingest",
    "beijing",
    "files",
    "commands",
    "matching",
    "replayed_day",
)
ACCURACY = "cold_start", "incidents", "storms", "time_left", "tours", "osrm_speeds"
FAULTS = "loop", "fuzz", "faults", "soak"

failed = []
for name in sys.argv[1:] or (*SPEED, *ACCURACY, *FAULTS):
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
if failed:
    sys.exit(f"failed: {', '.join(failed)}")
