"""dseta commands as real processes. They are forked from a server that has done the slow imports, once."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from multiprocessing import set_forkserver_preload
from multiprocessing.context import ForkServerProcess
from pathlib import Path
from tempfile import TemporaryDirectory

from prometheus_client.parser import text_string_to_metric_families

from tests.support.kafka import free_port
from tests.support.serving import call, eventually, is_listening

# Not Polars, nor anything else that starts threads: they would be missing after the fork.
LIBRARIES = "faust holidays numba pytest river.drift river.stats scipy.sparse.linalg scipy.spatial torch torch._dynamo"
set_forkserver_preload(LIBRARIES.split())


def command(name, **flags):
    """`train_from=x` is `--train-from=x`; a flag that is None is left out."""
    given = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items() if value is not None]
    return [sys.executable, "-m", "dseta", *name.split(), *given]


class Process(ForkServerProcess):
    """Starts at once, in the present environment. Its output goes to the file `log`; `prepare` runs in it first."""

    def __init__(self, name, log=None, prepare=None, **flags):
        super().__init__(daemon=True)
        self.arguments, self.environment = command(name, **flags)[2:], dict(os.environ)
        self.log, self.prepare = log, prepare
        self.start()

    def run(self):
        from dseta.cli import main

        os.environ.clear()
        os.environ.update(self.environment)
        if self.log:
            log = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.dup2(log, 1)
            os.dup2(log, 2)
        if self.prepare:
            self.prepare()
        sys.argv = self.arguments
        main()

    def wait(self, timeout_s=120):
        """The exit status, or None if it still runs."""
        self.join(timeout_s)
        return self.exitcode


def finished(name, **flags):
    """The exit status and the output of a command."""
    with TemporaryDirectory() as folder:
        return Process(name, log := Path(folder, "log"), **flags).wait(None), log.read_text()


def imported_by(name, **flags):
    """The modules that a command imports. It must succeed."""
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(command(name, **flags), env=environment, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


class Server:
    def __init__(self, name, **flags):
        self.port = free_port()
        self.process = Process(name, port=self.port, **flags)

    def wait_for(self, condition, timeout_s=120):
        """Fails at once if the process ends."""

        def holds():
            assert self.process.is_alive(), f"the process ended with {self.process.exitcode}"
            return is_listening(self.port) and condition()

        eventually(holds, timeout_s)

    def wait_until_ready(self, path="/readyz"):
        self.wait_for(lambda: call(self.port, path)[0] == 200)

    def metric(self, name):
        """The sum over its labels."""
        families = text_string_to_metric_families(call(self.port, "/metrics")[1])
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    def has_learned(self, until, pause_s):
        """Of a learner. The pause lets a round that fell due at `until` start."""
        closed = self.metric("dseta_closed_seconds")
        time.sleep(pause_s)
        return closed >= until and not self.metric("dseta_training_seconds")

    def terminate(self):
        self.process.terminate()
        return self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def started(name, **flags):
    """What still runs after the block is killed with -9."""
    server = Server(name, **flags)
    try:
        yield server
    finally:
        server.kill()
