"""Compose's own commands as local processes, scraped by a real Prometheus. Only paths and addresses are changed."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlencode
from uuid import uuid4

import polars as pl
import pytest
import yaml

from dseta.serving.kafka import Cluster
from dseta.simulator import TINY
from tests.support.kafka import free_port
from tests.support.processes import Process
from tests.support.recordings import at, tiny_recording
from tests.support.serving import call, eventually, is_listening
from tests.support.streams import read_topic, send
from tests.support.tools import tool
from tests.support.updates import tiny_city

DOCKER = Path(__file__).parents[2] / "docker"


def read(name):
    return yaml.safe_load((DOCKER / name).read_text())


SERVICES, OURS = read("compose.yaml")["services"], ("learner", "matcher", "worker")


@pytest.fixture
def ports():
    return {name: free_port() for name in (*OURS, "prometheus")}


@pytest.fixture
def wait_for(ports, brokers, city, tmp_path):
    """Starts our services, with their logs in `<name>.log`. Gives a way to wait that fails if one of them ends."""
    tiny_city()[0].write(tmp_path / "data")
    processes = {}
    for name in OURS:
        fixed = {key: value for key, value in SERVICES[name]["environment"].items() if value}
        local = {"DSETA_BROKERS": brokers, "DSETA_CITY": city, "DSETA_TIMEZONE": TINY.zone}
        local |= {"DSETA_HTTP__HOST": "127.0.0.1", "DSETA_HTTP__PORT": str(ports[name])}
        words = [f"{tmp_path}{word}" if word.startswith("/") else word for word in SERVICES[name]["command"]]
        with patch.dict(os.environ, fixed | local):
            processes[name] = Process(" ".join(words), tmp_path / f"{name}.log")

    def check():
        for name, process in processes.items():
            assert process.is_alive(), (tmp_path / f"{name}.log").read_text()

    yield lambda condition: eventually(lambda: check() or condition(), 240)
    for process in processes.values():
        process.kill()
        process.wait()


@pytest.fixture
def prometheus(ports, tmp_path):
    config = read("prometheus.yaml")
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DOCKER / name) for name in config["rule_files"]]
    for job in config["scrape_configs"]:
        job.pop("dns_sd_configs", None)
        job["static_configs"] = [{"targets": [f"127.0.0.1:{ports[job['job_name'].removeprefix('dseta-')]}"]}]
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
    flags = f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/series"
    with subprocess.Popen([tool("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{ports['prometheus']}"]) as run:
        yield
        run.kill()


@pytest.mark.usefixtures("prometheus")
def test_every_query_of_the_dashboard_and_the_rules_finds_data(wait_for, ports, brokers, city, tmp_path):
    # A morning, a bad message, a feed of another map, and one trip as GPS.
    cluster, recording, town = Cluster(brokers, city), tiny_recording(8, 12), tiny_city()[0]
    cluster.ensure_topics("trips", "traffic", "gps")
    send(cluster, "trips", [*recording.messages["trips"]["value"], b"bad"])
    foreign = {"slot_start": at(12), "link_id": list(range(10_000, 70_000)), "speed_kmh": [30] * 60_000}
    send(cluster, "traffic", [*recording.messages["traffic"]["value"], foreign])
    trip_id = town.trips.filter(pl.col("depart") > at(12))["trip_id"][0]
    fixes = town.gps().filter(trip_id=trip_id).select("time", "lon", "lat").to_dict(as_series=False)
    send(cluster, "gps", [{"trip_id": "traced", **fixes, "end": True}])

    wait_for(lambda: all(is_listening(ports[name]) for name in ("learner", "worker", "prometheus")))
    wait_for(lambda: call(ports["worker"], "/readyz")[0] == call(ports["prometheus"], "/-/ready")[0] == 200)
    for name in ("learner", "worker"):
        _, _, *check = SERVICES[name]["healthcheck"]["test"]
        subprocess.run([sys.executable, *(word.replace("8000", str(ports[name])) for word in check)], check=True)

    dashboard = [target["expr"] for panel in read("grafana/dashboard.json")["panels"] for target in panel["targets"]]
    rules = [rule["expr"] for group in read("alerts.yaml")["groups"] for rule in group["rules"]]
    # Without its threshold and its stand-in for no data, a rule gives what it looks at.
    watched = [re.sub(r"[<>] [\d.]+\s*$|(?<=ready\)|althy\)) or vector\(0\)", "", rule) for rule in rules]
    empty = {*dashboard, *watched}

    def all_have_data():
        # A share of rates is 0/0 unless its counters move between two scrapes, and the morning may precede the first.
        send(cluster, "trips", [json.loads(recording.messages["trips"]["value"][-1]) | {"trip_id": str(uuid4())}])
        assert call(ports["worker"], "/v1/eta", {"links": [1, 2]})[0] == 200
        for query in list(empty):
            status, answer = call(ports["prometheus"], f"/api/v1/query?{urlencode({'query': query})}")
            assert status == 200, answer
            if any(series["value"][1] != "NaN" for series in answer["data"]["result"]):
                empty.remove(query)
        time.sleep(0.2)
        return not empty

    try:
        wait_for(all_have_data)
    finally:
        print("without data:", empty)
    groups = call(ports["prometheus"], "/api/v1/rules")[1]["data"]["groups"]
    assert [rule["health"] for group in groups for rule in group["rules"]] == ["ok"] * len(rules)

    wait_for(lambda: any(b"traced" in value for value in read_topic(cluster, "trips")))
    status = call(ports["learner"], "/v1/status", b"")[1]
    assert (status["city"], status["fault"], status["rejects"][0]["source"]) == (city, None, f"{city}.trips")
    logs = [line for name in OURS for line in (tmp_path / f"{name}.log").open()]
    assert {"INFO", "WARNING"} <= {json.loads(line)["level"] for line in logs}
