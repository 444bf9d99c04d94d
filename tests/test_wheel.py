"""dseta as its users install it."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = "model_core", "replay_store", "serving", "streams"
USERS_TEST = """
from pathlib import Path

import dseta
import serving
import streams

def test_a_trip_gets_an_eta(dseta_replay):
    assert Path(dseta.__file__).parents[1].name == "installed"
    assert serving.OWNER == streams.OWNER == "the user"
    city = dseta_replay("recording.dseta")
    assert city.predict(city.trips()[0])["eta_s"] > 0
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    with zipfile.ZipFile(*folder.glob("*.whl")) as wheel:
        wheel.extractall(folder / "installed")
    return folder / "installed"


def files_in(folder):
    found = (path.relative_to(folder) for path in folder.rglob("*", recurse_symlinks=True) if path.is_file())
    return {path for path in found if "__pycache__" not in path.parts}


def test_the_wheel_holds_all_of_dseta_and_nothing_else(installed):
    assert [path.name for path in installed.iterdir() if path.suffix != ".dist-info"] == ["dseta"]
    files = files_in(installed / "dseta")
    assert files == files_in(ROOT / "dseta")
    assert {Path(folder, "__init__.py") for folder in FOLDERS} < files
    assert {path.suffix for path in files} >= {".css", ".html", ".js", ".typed"}


def test_a_users_test_runs_on_cold_caches_beside_packages_named_as_ours(installed, tmp_path):
    for name in ("serving", "streams"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text('OWNER = "the user"')
    (tmp_path / "test_eta.py").write_text(USERS_TEST)
    shutil.copy(ROOT / "tests/formats/1/recording.dseta", tmp_path)
    # Without optimisation the kernels are compiled sooner, and typed just the same.
    variables = {"PYTHONPATH": str(installed), "NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_OPT": "0"}
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=os.environ | variables, check=True)
    assert any(tmp_path.glob("cache/*/*.nbi"))
