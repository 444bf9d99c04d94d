"""Where the outbox goes. After a crash or an error the same letters come again, so each arrives at least once."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from model_core.messages import Alert, Update, Verdict
from model_core.records import Reject
from model_core.release import UNTRAINED
from replay_store.store import Letter
from serving.kafka import Cluster
from serving.predictor import Predictor
from serving.publisher import Publisher
from serving.settings import TopicName
from serving.topic import Manifest
from streams.producing import Sender

log = logging.getLogger(__name__)

STORE_BEHIND = (
    "the store is behind the serving topic, so it was lost or restored; it is being rebuilt from the topics, and "
    "workers keep version {} until a night's model has caught up. To start the city anew, delete the serving topic"
)


class KafkaSink:
    def __init__(self, cluster: Cluster) -> None:
        self._publisher = Publisher(cluster)
        self._sender = Sender(cluster)
        self._inherited = self._publisher.latest()  # until this store has a base that may replace it
        self._warned = False

    def deliver(self, letters: Sequence[Letter]) -> None:
        updates, notices = _sort(letters)
        if updates and self._inherited and _falls_short(updates[0], self._inherited):
            if not self._warned:
                alert = Alert(self._inherited.clock, "store-behind", STORE_BEHIND.format(self._inherited.version))
                notices["alerts"].append(msgspec.json.encode(alert))
                letters = [*letters, alert]
            self._warned = True
        elif updates:
            self._publisher.publish(updates)
            self._inherited = None
        for topic, values in notices.items():
            for value in values:
                self._sender.send(topic, value)
        self._sender.flush()
        _log(letters)


class LocalSink:
    """Updates go to a predictor in this process, and rejects and alerts to JSON Lines files in `folder`."""

    def __init__(self, predictor: Predictor, folder: Path) -> None:
        self._predictor, self._folder = predictor, folder

    def deliver(self, letters: Sequence[Letter]) -> None:
        updates, notices = _sort(letters)
        self._predictor.apply(updates)
        for name, values in notices.items():
            if values:
                with (self._folder / f"{name}.jsonl").open("ab") as file:
                    file.writelines(value + b"\n" for value in values)
                    file.flush()
                    os.fsync(file.fileno())
        _log(letters)


def _falls_short(update: Update, published: Manifest) -> bool:
    untrained = update.version == UNTRAINED != published.version
    return update.kind != "base" or update.clock < published.clock or untrained


def _sort(letters: Sequence[Letter]) -> tuple[list[Update], dict[TopicName, list[bytes]]]:
    updates = [letter for letter in letters if isinstance(letter, Update)]
    # A base replaces the updates before it, which after a restart would have nothing to build on.
    last_base = max((at for at, update in enumerate(updates) if update.kind == "base"), default=0)
    return updates[last_base:], {
        "rejected": [msgspec.json.encode(letter) for letter in letters if isinstance(letter, Reject)],
        "alerts": [msgspec.json.encode(letter) for letter in letters if isinstance(letter, Alert)],
    }


def _log(letters: Sequence[Letter]) -> None:
    for letter in letters:
        if isinstance(letter, Alert):
            log.warning("%s: %s", letter.kind, letter.message)
        elif isinstance(letter, Verdict):
            result = "accepted" if letter.accepted else "refused"
            log.info("%s on %d trips, %s: %s", letter.version, letter.trips, result, letter.reason)
    if rejects := [letter for letter in letters if isinstance(letter, Reject)]:
        first = rejects[0]
        cause = f"{first.field} {first.reason}".strip()
        log.warning("%d rejected, the first from %s: %s", len(rejects), first.source, cause)
