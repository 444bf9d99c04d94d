"""Where the outbox goes. After a crash or an error the same messages come again, so each arrives at least once."""

import logging
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from dseta.model_core.errors import FormatError
from dseta.model_core.events.messages import Alert, Update, Verdict
from dseta.model_core.events.records import Reject
from dseta.model_core.releases.release import UNTRAINED
from dseta.model_core.releases.snapshot import Snapshot
from dseta.replay_store.store import OutboxMessage, Store
from dseta.serving.follower import Follower
from dseta.serving.kafka import Cluster
from dseta.serving.predictor import Predictor, advance
from dseta.serving.publisher import Publisher
from dseta.serving.settings import TopicName
from dseta.serving.topic import newest_manifest, open_reader
from dseta.streams.kafka.producing import Sender

log = logging.getLogger(__name__)

SILENCE_S = 300


def served_beyond(store: Store, cluster: Cluster) -> Snapshot | None:
    """What workers hold, if it is trained and did not come from this store as it now stands."""
    topic, state = cluster.topic("models"), store.engine_state()
    with closing(open_reader(cluster)) as reader:
        newest = newest_manifest(reader, topic)
        if newest is None or newest.version == UNTRAINED:
            return None
        if state and newest.sequence <= state.sequence and newest.clock <= (state.now or 0):
            return None
        served: Snapshot | None = None

        def accept(update: Update, _: float) -> None:
            nonlocal served
            served = advance(served, update)

        skipped: list[str] = []
        Follower(reader, topic, accept, skipped.append).catch_up(SILENCE_S)
        if served is None:
            raise FormatError(f"the store is behind the serving topic, which cannot be loaded: {skipped[0]}")
        return served


class KafkaSink:
    def __init__(self, cluster: Cluster) -> None:
        self._publisher = Publisher(cluster)
        self._sender = Sender(cluster)

    def deliver(self, messages: Sequence[OutboxMessage]) -> None:
        updates, notices = _sort(messages)
        if updates:
            self._publisher.publish(updates)
        for topic, values in notices.items():
            for value in values:
                self._sender.send(topic, value)
        self._sender.flush()
        _log(messages)


class LocalSink:
    """Updates go to a predictor in this process, and rejects and alerts to JSON Lines files in `folder`."""

    def __init__(self, predictor: Predictor, folder: Path) -> None:
        self._predictor, self._folder = predictor, folder

    def deliver(self, messages: Sequence[OutboxMessage]) -> None:
        updates, notices = _sort(messages)
        self._predictor.apply(updates)
        for name, values in notices.items():
            if values:
                with (self._folder / f"{name}.jsonl").open("a+b") as file:
                    if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                        file.write(b"\n")  # a full disk cut the last line, which now comes again
                    file.writelines(value + b"\n" for value in values)
                    file.flush()
                    os.fsync(file.fileno())
        _log(messages)


def _sort(messages: Sequence[OutboxMessage]) -> tuple[list[Update], dict[TopicName, list[bytes]]]:
    return [message for message in messages if isinstance(message, Update)], {
        "rejected": [msgspec.json.encode(message) for message in messages if isinstance(message, Reject)],
        "alerts": [msgspec.json.encode(message) for message in messages if isinstance(message, Alert)],
    }


def _log(messages: Sequence[OutboxMessage]) -> None:
    for message in messages:
        match message:
            case Alert(kind=kind, message=text):
                log.warning("%s: %s", kind, text)
            case Verdict(version=version, trips=trips, accepted=accepted, reason=reason):
                log.info("%s on %d trips, %s: %s", version, trips, "accepted" if accepted else "refused", reason)
    if rejects := [message for message in messages if isinstance(message, Reject)]:
        first = rejects[0]
        cause = f"{first.field} {first.reason}".strip()
        log.warning("%d rejected, the first from %s: %s", len(rejects), first.source, cause)
