"""Programs that some tests need."""

import os
import shutil

import pytest


def tool(name):
    """Skips the test where the program is missing, but fails it in CI."""
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return shutil.which(name) or give_up(f"{name} is not on PATH")
