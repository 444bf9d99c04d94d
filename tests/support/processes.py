"""dseta commands as real processes."""

import subprocess
import sys
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from tests.support.kafka import free_port
from tests.support.serving import call, eventually, is_listening


def command(name, **flags):
    """`train_from=x` is `--train-from=x`; a flag that is None is left out."""
    given = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items() if value is not None]
    return [sys.executable, "-m", "dseta", name, *given]


class Server:
    def __init__(self, name, **flags):
        self.port = free_port()
        self.process = subprocess.Popen(command(name, port=self.port, **flags))

    def wait_for(self, condition, timeout_s=120):
        """Fails at once if the process ends."""

        def holds():
            assert self.process.poll() is None, f"the process ended with {self.process.returncode}"
            return is_listening(self.port) and condition()

        eventually(holds, timeout_s)

    def wait_until_ready(self, path="/readyz"):
        self.wait_for(lambda: call(self.port, path)[0] == 200)

    def metric(self, name):
        """The sum over its labels."""
        families = text_string_to_metric_families(call(self.port, "/metrics")[1])
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    def terminate(self):
        self.process.terminate()
        return self.process.wait(120)


@contextmanager
def started(name, **flags):
    """What still runs after the block is killed with -9."""
    server = Server(name, **flags)
    try:
        yield server
    finally:
        server.process.kill()
        server.process.wait()
