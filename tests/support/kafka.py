"""One Apache Kafka broker on loopback, run from its jars, for tests and benchmarks."""

import fcntl
import shutil
import socket
import subprocess
import time
import zlib
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support.folders import CACHE

POM = Path(__file__).with_name("kafka-pom.xml")
QUICK_START = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
USER, PASSWORD = "dseta", "test-only-secret"
_reserved = []


def missing_tools():
    return [tool for tool in ("java", "mvn") if not shutil.which(tool)]


def free_port():
    """It stays bound, though not listening: a server can have it, and the kernel gives it to nobody else meanwhile."""
    _reserved.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def fetch_jars():
    """The folder of the broker's jars, which Maven fills on first use."""
    jars = CACHE / f"kafka-{zlib.crc32(POM.read_bytes()):08x}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            partial = jars.with_suffix(".partial")
            goals = "validate", "dependency:copy-dependencies"
            _run("mvn", "-B", "-q", "-f", POM, *goals, f"-DoutputDirectory={partial}")
            partial.rename(jars)
    return jars


class Broker:
    """Keeps its data and its ports across `stop` and `start`. As a context manager it runs for the block.

    `address` takes plain connections. With `secure`, `tls_address` takes TLS, and `sasl_address` takes TLS with PLAIN
    or SCRAM for USER and PASSWORD; both show the certificate in `ca_file`. Benchmarks pass their own `jvm_flags`.
    """

    def __init__(self, folder, secure=False, jvm_flags=QUICK_START):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.address, self.tls_address, self.sasl_address, controller = (f"127.0.0.1:{free_port()}" for _ in range(4))
        self.ca_file = self.folder / "ca.pem"
        self.process = None
        self._java = ("java", *jvm_flags, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", fetch_jars() / "*")
        self._config = self.folder / "server.properties"
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": self.folder / "data",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL",
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 2**21,
            # After a kill the broker can register again only once its old session has run out.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 6000,
        }
        users = []
        if secure:
            properties["listeners"] += f",SSL://{self.tls_address},SASL_SSL://{self.sasl_address}"
            properties |= self._security()
            users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
        self._config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        _run(
            *self._java, "kafka.tools.StorageTool", "format", "-t", "ZHNldGEtdGVzdC1rYWZrYQ", "-c", self._config, *users
        )

    def _security(self):
        keystore = self.folder / "broker.p12"
        keytool = ("keytool", "-alias", "broker", "-keystore", keystore, "-storepass", PASSWORD)
        _run(*keytool, "-genkeypair", "-keyalg", "EC", "-dname", "CN=127.0.0.1", "-ext", "SAN=ip:127.0.0.1")
        _run(*keytool, "-exportcert", "-rfc", "-file", self.ca_file)
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        plain = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        return {
            "ssl.keystore.location": keystore,
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.password": PASSWORD,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": plain,
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
        }

    def start(self, timeout_s=180):
        """Returns once the broker answers."""
        log = self.folder / "broker.log"
        with log.open("a") as output:
            self.process = subprocess.Popen([*self._java, "kafka.Kafka", self._config], stdout=output, stderr=output)
        admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0, "reconnect.backoff.max.ms": 200})
        deadline = time.monotonic() + timeout_s
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if admin.list_topics(timeout=1).brokers:
                    return
                time.sleep(0.2)
            except KafkaException:
                pass
        self.stop()
        raise RuntimeError(f"Kafka did not start:\n{log.read_text()[-3000:]}")

    def stop(self, kill=True):
        """With `kill`, as in a crash; without it, as in a rolling restart."""
        (self.process.kill if kill else self.process.terminate)()
        self.process.wait()

    def restart(self, kill=True):
        self.stop(kill)
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
