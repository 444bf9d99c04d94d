"""The serving topic's format: each update is its payload in chunks, and then a manifest that vouches for them."""

import hashlib
from collections.abc import Iterator
from typing import Literal

import msgspec
from confluent_kafka import Consumer, TopicPartition

from dseta.model_core.errors import FormatError
from dseta.model_core.events.messages import Update
from dseta.serving.kafka import Cluster, offset_range, read_range

FORMAT = 1
CHUNK_BYTES = 900_000  # brokers and clients refuse messages over about 1 MB by default
MANIFEST_KEY = b"manifest"
FIRST_CHUNK_KEY = b"chunk/0"


class UnknownFormatError(FormatError):
    """Written by another version of dseta."""


class _Versioned(msgspec.Struct, frozen=True):
    format: int


class Manifest(_Versioned, frozen=True):
    kind: Literal["base", "hourly", "slot"]
    sequence: int
    version: str
    clock: float
    checksum: str
    base_checksum: str  # of the checkpoint that this update builds on; a checkpoint names itself
    base_offset: int  # of that checkpoint's first chunk

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, value: bytes | None) -> Manifest:
        try:
            if (found := msgspec.json.decode(value or b"", type=_Versioned).format) != FORMAT:
                raise UnknownFormatError(f"the serving topic is in format {found}, and this dseta reads only {FORMAT}")
            return msgspec.json.decode(value or b"", type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise FormatError(f"a manifest is damaged: {error}") from None

    def assemble(self, chunks: list[bytes]) -> Update:
        update = Update(self.kind, self.sequence, self.version, self.clock, b"".join(chunks))
        if checksum(update) != self.checksum:
            raise FormatError(f"{self.kind} update {self.sequence} is cut off or damaged")
        return update


def checksum(update: Update) -> str:
    digest = hashlib.sha256(msgspec.json.encode([update.kind, update.sequence, update.version, float(update.clock)]))
    digest.update(update.payload)
    return digest.hexdigest()


def split(payload: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The key and the value of each chunk; there is always a first one."""
    for number, start in enumerate(range(0, len(payload) or 1, CHUNK_BYTES)):
        yield b"chunk/%d" % number, payload[start : start + CHUNK_BYTES]


def open_reader(cluster: Cluster) -> Consumer:
    """A consumer that joins no group, since every worker reads everything."""
    return cluster.consumer(
        cluster.group("workers"),
        fetch_wait_max_ms=100,  # a seek waits for the fetch in flight
        fetch_queue_backoff_ms=10,  # the default of 1 s would stall a large checkpoint each time the queue fills
        queued_max_messages_kbytes=16_384,
    )


def newest_manifest(reader: Consumer, topic: str) -> Manifest | None:
    """Reads back from the end in growing steps, past whatever was cut off or damaged."""
    low, end = offset_range(reader, topic)
    step = 1
    while end > low:
        start = max(low, end - step)
        batches = read_range(reader, TopicPartition(topic, 0, start), end)
        manifests = [message.value() for (message,) in batches if message.key() == MANIFEST_KEY]
        for value in reversed(manifests):
            try:
                return Manifest.decode(value)
            except UnknownFormatError:
                raise
            except FormatError:
                continue
        end, step = start, 2 * step
    return None
