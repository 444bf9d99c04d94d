"""Environments for the peers that cannot share dseta's."""

import os
import shutil
import subprocess
import sysconfig
import zlib
from functools import cache

from tests.support.folders import CACHE


@cache
def python_with(version, *requirements):
    """An interpreter of that version that has the requirements. Its environment is made once."""
    folder = CACHE / f"peer-{zlib.crc32(repr((version, requirements)).encode()):08x}"
    if not (done := folder / "installed").exists():
        uv = shutil.which("uv", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
        assert uv, "the benchmarks need uv, which the bench extra brings"
        for step in (["venv", "--clear", "-p", version, folder], ["pip", "install", "-p", folder, *requirements]):
            subprocess.run([uv, "--quiet", "--system-certs", *step], check=True)
        done.touch()
    return folder / "bin/python"
