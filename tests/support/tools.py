"""Programs that some tests need."""

import shutil

import pytest


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")
