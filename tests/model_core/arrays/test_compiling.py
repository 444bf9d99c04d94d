import json
import os
import subprocess
import sys

import pytest

ELSEWHERE = """
from enum import IntEnum
from typing import NamedTuple
import numba
import numpy as np
from dseta.model_core.arrays.kernels import emitted, inlined

Column = IntEnum("Column", "FIRST LAST")
CONSTANT, DEEP, ATTRIBUTE, EMITTED = 10, 20, 30, 40
TABLE = np.arange(5000)
KIND = np.dtype("int8")
UNUSED = 0

class Pair(NamedTuple):
    left: int; right: int

class Nest(NamedTuple):
    pair: Pair

@inlined
def helper():
    return DEEP

@emitted
def instruction(_):
    return numba.int64(), lambda context, *_: context.get_constant(numba.int64, EMITTED)
"""
KERNELS = """
import json
import numpy as np
import elsewhere
from elsewhere import CONSTANT, KIND, TABLE, Column, Nest, Pair, helper, instruction
from dseta.model_core.arrays.kernels import kernel

@kernel
def enum(): return Column.LAST.value
@kernel
def constant(): return CONSTANT
@kernel
def attribute(): return elsewhere.ATTRIBUTE
@kernel
def array(): return TABLE[2500]
@kernel
def dtype(): return np.empty(1, KIND).itemsize
@kernel
def indirect(): return defined_later()
@kernel
def defined_later(): return helper()
@kernel
def intrinsic(): return instruction()
@kernel
def own(): return 1000
@kernel
def field(nest: Nest): return nest.pair.left

kernels = [enum, constant, attribute, array, dtype, indirect, intrinsic, own]
answers = [each() for each in kernels] + [field(Nest(Pair(left=1, right=2)))]
print(json.dumps([answers, sum(len(each.stats.cache_misses) for each in [*kernels, field])]))
"""
ANSWERS = [2, 10, 30, 2500, 1, 20, 40, 1000, 1]


@pytest.fixture
def run(tmp_path):
    """The kernels' answers in a new process, and how many of them had to be compiled."""
    (tmp_path / "elsewhere.py").write_text(ELSEWHERE)
    (tmp_path / "kernels.py").write_text(KERNELS)

    def run(**settings):
        environment = os.environ | {"NUMBA_CACHE_DIR": ""} | settings
        command = sys.executable, "-B", tmp_path / "kernels.py"
        return json.loads(subprocess.check_output(command, env=environment))

    return run


def edit(path, changes):
    text = path.read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    path.write_text(text)


def test_a_kernel_is_compiled_again_when_what_it_uses_changes_and_only_then(run, tmp_path):
    assert run(PYTHONHASHSEED="1") == [ANSWERS, 9]
    edit(tmp_path / "elsewhere.py", {"UNUSED = 0": "\nUNUSED = 1"})
    assert run(PYTHONHASHSEED="2") == [ANSWERS, 0]
    changes = {
        "FIRST LAST": "FIRST NEW LAST",
        "10, 20, 30, 40": "11, 21, 31, 41",
        "arange(5000)": "arange(5000); TABLE[2500] = 7",
        "int8": "int16",
        "left: int; right: int": "right: int; left: int",
    }
    edit(tmp_path / "elsewhere.py", changes)
    assert run() == [[3, 11, 31, 7, 2, 21, 41, 1000, 1], 8]
    edit(tmp_path / "kernels.py", {"1000": "1001"})
    assert run()[0] == [3, 11, 31, 7, 2, 21, 41, 1001, 1]


def test_kernels_run_where_no_cache_can_be_written(run, tmp_path):
    (blocked := tmp_path / "__pycache__").touch()  # unlike permissions, a file in the way stops root too
    assert run(HOME=str(blocked), XDG_CACHE_HOME=str(blocked), NUMBA_CACHE_DIR=str(blocked)) == [ANSWERS, 9]
    assert not list(tmp_path.rglob("*.nbi"))
