"""Every command but `train`, on a small and on a large input, by CPU time and peak memory.

python -m benchmarks.commands [plain] [maps] [history] [stores] [topics] [servers]

It imports nothing heavy, since a child's peak memory is never less than its parent's.
"""

import os
import signal
import statistics
import subprocess
import sys
import time
from contextlib import chdir, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from urllib.request import urlopen

from tests.support.folders import DATA
from tests.support.kafka import Broker, free_port

HELP_RUNS = 11


@dataclass(frozen=True)
class City:
    name: str
    folder: Path
    zone: str
    day: str  # late in its history

    @property
    def events(self):
        return "--trips", self.folder / "trips.parquet", "--traffic", self.folder / "traffic.parquet"

    @property
    def map(self):
        return "--network", next(self.folder.glob("links.*")), "--timezone", self.zone


TINY_CITY = City("tiny", Path("tiny"), "Europe/Berlin", "2024-10-02")
SAN_FRANCISCO = City("san-francisco", DATA / "san-francisco", "America/Los_Angeles", "2008-06-08")
WEEK = City("sf-week", Path("week"), SAN_FRANCISCO.zone, "2008-05-23")
WIDE = City("1.8M-links", Path("wide"), "Europe/Berlin", "2024-09-09")


def run(label, *arguments, until=None, then=lambda: None):
    """Prints what it took, and returns its output. A server ends after `then`, once `until` answers 200."""
    port, ready = free_port(), False
    command = [sys.executable, "-m", "dseta", *map(str, arguments), *([f"--port={port}"] if until else [])]
    with TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        while not (ended := os.wait4(process.pid, os.WNOHANG if until else 0))[0]:
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}{until}"):
                ready = True
                then()
                os.kill(process.pid, signal.SIGKILL)
            time.sleep(0.05)
        _, status, used = ended
        output.seek(0)
        text = output.read()
    assert ready if until else status == 0, f"{label}: {text}"
    print(f"{label:50}{used.ru_utime + used.ru_stime:6.1f} s{used.ru_maxrss / 1024:7,.0f} MB", flush=True)
    return text


def plain(_):
    walls_s = []
    for _ in range(HELP_RUNS):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "dseta", "--help"], check=True, capture_output=True)
        walls_s.append(time.perf_counter() - start)
    print(f"--help: {statistics.median(walls_s):.2f} s of wall time, and {max(walls_s):.2f} s at the most")
    run("schema", "schema", "trips")
    run("demo", "demo")
    run("demo --serve, until ready", "demo", "--serve", "--out", "live", until="/healthz")
    run("record --simulated", "record", "--simulated", "--out", "simulated.dseta")


def maps(_):
    for name, extract in (("Monaco", DATA / "osm/monaco.osm.pbf"), ("1.8M links", "grid.osm.pbf")):
        run(f"network import, {name}", "network", "import", extract, "--out", "links.parquet")
        run(f"network check, {name}", "network", "check", "links.parquet")
    for name, gps in (
        ("1,500 traces", DATA / "porto/uci_sample.csv"),
        ("4.1M fixes", DATA / "san-francisco/gps.parquet"),
    ):
        run(f"match, {name}", "match", "--network", gps.with_name("links.csv"), "--gps", gps, "--out", "matched.jsonl")
    for city in (TINY_CITY, WIDE):
        run(f"check, {city.name}", "check", *city.map, *city.events)


def history(brokers):
    for city in (TINY_CITY, WEEK):
        files, day = (*city.map, *city.events), f"{city.name}.dseta"
        run(f"backtest, {city.name}", "backtest", *files, "--test-from", city.day, "--out", "backtest")
        run(f"record --untrained, {city.name}", "record", *files, "--from", city.day, "--untrained", "--out", day)
        run(f"replay --recording, {city.name}", "replay", "--recording", day, "--brokers", brokers, "--city", day)


def stores(_):
    for city in (TINY_CITY, WEEK):
        store, backup = ("--store", f"{city.name}.store"), f"{city.name}.backup"
        run(f"run --trips, until ready, {city.name}", "run", *store, *city.map, *city.events, until="/healthz")
        run(f"store check, {city.name}", "store", "check", *store)
        run(f"store backup, {city.name}", "store", "backup", *store, "--out", backup)
        run(f"store restore, {city.name}", "store", "restore", "--backup", backup, "--store", f"{city.name}.restored")
        listed = run(f"models list, {city.name}", "models", "list", *store)
        live = next(line.split()[0] for line in listed.splitlines() if " live " in line)
        run(f"models rollback, {city.name}", "models", "rollback", *store, live)
        rollback = partial(run, f"models rollback, learner running, {city.name}", "models", "rollback", *store, live)
        run(f"run, again until ready, {city.name}", "run", *store, *city.map, until="/healthz", then=rollback)


def topics(brokers):
    for city in (TINY_CITY, SAN_FRANCISCO):
        cluster, store = ("--brokers", brokers, "--city", city.name), ("--store", f"{city.name}.new")
        worker = partial(run, f"serve, until ready, {city.name}", "serve", *cluster, until="/readyz")
        run(
            f"run --brokers, until ready, {city.name}",
            "run",
            *store,
            *city.map,
            *cluster,
            until="/healthz",
            then=worker,
        )
        run(f"replay, {city.name}", "replay", *city.events, "--timezone", city.zone, *cluster)
        run(f"check --brokers, {city.name}", "check", *city.map, *cluster)
        day = "--from", city.day, "--untrained", "--out", "day.dseta"
        run(f"record --brokers, {city.name}", "record", *cluster, *day)


def servers(brokers):
    for label in ("until ready", "again until ready"):
        run(f"run, {label}, {WIDE.name}", "run", "--store", "wide.store", *WIDE.map, until="/healthz")
    for links in (75_000, 1_800_000):
        flags = "--brokers", brokers, "--city", f"served-{links}"
        run(f"serve, until ready, {links:,} links", "serve", *flags, until="/readyz")


def main():
    parts = {part.__name__: part for part in (plain, maps, history, stores, topics, servers)}
    with TemporaryDirectory() as scratch, Broker(Path(scratch, "kafka"), jvm_flags=["-Xmx1g"]) as broker:
        subprocess.run([sys.executable, "-m", "benchmarks.command_inputs", scratch, broker.address], check=True)
        with chdir(scratch):
            for name in sys.argv[1:] or parts:
                parts[name](broker.address)


if __name__ == "__main__":
    main()
