"""How a command reaches the process that has a store open: through files in the store's folder.

So there is no port to guard, and whoever may change the store may give the commands.
"""

import fcntl
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from dseta.model_core.errors import DsetaError

PREFIX = "command-"
SUMMARY = "summary"
TIMEOUT_S = 300


class Clone(msgspec.Struct, tag="Checkpoint"):
    """Put a clone of the store in the command's folder. The tag is the one that older learners know."""


class Hold(msgspec.Struct, tag=True):
    version: str | None  # None lifts the hold


class Import(msgspec.Struct, tag=True):
    """Add the events of these files, and write what became of them to `SUMMARY` in the command's folder."""

    trips: str | None
    traffic: str | None
    traffic_lag_s: float
    layout: str  # its settings, as JSON


Command = Clone | Hold | Import


@contextmanager
def scratch(store: Path) -> Iterator[Path]:
    """A folder in the store's. Should this process be killed, the learner removes it."""
    with TemporaryDirectory(prefix=PREFIX, dir=store) as name, Path(name, "alive.new").open("wb") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)
        Path(name, "alive.new").rename(Path(name, "alive"))
        yield Path(name)


@contextmanager
def asked(store: Path, command: Command, timeout_s: float = TIMEOUT_S) -> Iterator[Path]:
    """Gives the command's folder once the command has been carried out, and removes it after the block."""
    with scratch(store) as folder:
        _put(folder / "request", msgspec.json.encode(command))
        answer, deadline = folder / "answer", time.monotonic() + timeout_s
        while not answer.exists():
            if time.monotonic() > deadline:
                raise DsetaError(f"{store}: the process that has the store open did not answer in {timeout_s:g} s")
            time.sleep(0.05)
        if fault := answer.read_text():
            raise DsetaError(fault)
        yield folder


def answer(store: Path, carry_out: Callable[[Command, Path], str | None]) -> None:
    """`carry_out` returns the fault, which is empty if there is none; or None, to be asked again later."""
    for folder in store.glob(f"{PREFIX}*"):
        # The command may go away at any moment, or be another user's.
        with suppress(OSError), (folder / "alive").open("r+b") as alive:
            with suppress(BlockingIOError):
                fcntl.flock(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
                continue
            if not (folder / "answer").exists():
                try:
                    fault = carry_out(msgspec.json.decode((folder / "request").read_bytes(), type=Command), folder)
                except msgspec.DecodeError:
                    fault = "the learner does not know this command; use the same version of dseta for both"
                if fault is not None:
                    _put(folder / "answer", fault.encode())


def _put(path: Path, content: bytes) -> None:
    path.with_suffix(".new").write_bytes(content)
    path.with_suffix(".new").rename(path)
