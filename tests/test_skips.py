import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest

def test_inside(): pytest.skip("no data")

@pytest.mark.skipif(True, reason="no program")
def test_marked(): pass
"""


@pytest.mark.parametrize(("ci", "outcome"), [("", "3 skipped"), ("true", "1 failed, 2 errors")])
def test_any_skip_fails_in_ci(tmp_path, ci, outcome):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_whole.py").write_text("import pytest; pytest.importorskip('not_installed')")
    command = sys.executable, "-m", "pytest", "-p", "tests.conftest", "--continue-on-collection-errors"
    variables = {"CI": ci, "PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert outcome in done.stdout
