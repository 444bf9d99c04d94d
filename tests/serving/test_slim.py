"""The install for services and workers, alone in an environment."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.kafka import free_port
from tests.support.serving import about, call, eventually, is_listening

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder, uv = tmp_path_factory.mktemp("slim"), [sys.executable, "-m", "uv", "--system-certs"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, "-c", "constraints.txt", "./slim"], cwd=ROOT, check=True)
    return folder


@pytest.fixture
def dseta(environment, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("NUMBA_OPT", "0")  # its kernels are compiled sooner
    return environment / "bin" / "dseta"


def test_it_has_the_version_and_the_bounds_of_the_whole():
    whole, slim = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, ROOT / "slim")
    )
    assert set(slim["dependencies"]) < set(whole["dependencies"])
    assert all(slim[name] == whole[name] for name in ("version", "requires-python", "scripts"))


def test_it_takes_under_a_gigabyte(environment):
    assert not any(environment.glob("lib/*/site-packages/torch"))
    assert sum(path.lstat().st_size for path in environment.rglob("*")) < 1e9


def test_it_serves_from_kafka(dseta, run, cluster, publisher):
    publisher.publish(run.updates)
    port = free_port()
    worker = subprocess.Popen(
        [dseta, "serve", f"--brokers={cluster.brokers}", f"--city={cluster.city}", f"--port={port}"]
    )
    try:
        expected = 200, about(run.predictor().predict_batch(run.queries))
        eventually(lambda: is_listening(port) and call(port, "/v1/eta", run.queries) == expected, 300)
    finally:
        worker.terminate()
        assert worker.wait(60) == 0


@pytest.mark.parametrize(
    "command", ["demo", "store check --store=.", f"run --network={__file__} --store=store --timezone=UTC"]
)
def test_a_command_that_needs_the_rest_says_what_to_install(dseta, command, tmp_path):
    done = subprocess.run([dseta, *command.split()], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])
    assert done.stderr.endswith("which dseta-slim lacks; in dseta's folder, run: pip install .\n")
