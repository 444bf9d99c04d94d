import random
from contextlib import closing

import msgspec
import pytest
from confluent_kafka import TopicPartition

from dseta.model_core.errors import DsetaError, FormatError
from dseta.model_core.events.messages import Update
from dseta.serving.follower import Follower
from dseta.serving.publisher import Publisher
from dseta.serving.topic import CHUNK_BYTES, FIRST_CHUNK_KEY, MANIFEST_KEY, Manifest, checksum, open_reader, split
from tests.support.serving import publish_damaged, write

# Format 1, as it stands on topics.
MANIFEST = (
    b'{"format":1,"kind":"base","sequence":7,"version":"v7","clock":60.0,"checksum":"CHECKSUM",'
    b'"base_checksum":"CHECKSUM","base_offset":0}'
).replace(b"CHECKSUM", b"65d826f165e3cd4edc7b05014c342e9c7a175748f15d6fbbf0801eb872383961")


def update(kind, sequence, size=100):
    return Update(kind, sequence, f"v{sequence}", 300.0 * sequence, random.Random(sequence).randbytes(size))


class Worker:
    def __init__(self, cluster, refuse=()):
        self.updates, self.skipped, self.refuse = [], [], refuse
        self.reader = open_reader(cluster)
        self.follower = Follower(self.reader, cluster.topic("models"), self.accept, self.skipped.append)

    def accept(self, update, published_at):
        if update.sequence in self.refuse:
            raise FormatError("unusable")
        self.updates.append(update)

    def catch_up(self):
        """The sequences applied so far."""
        partition = self.reader.assignment()[0]
        _, end = self.reader.get_watermark_offsets(partition)
        while not self.follower.poll(1) or self.reader.position([partition])[0].offset < end:
            pass
        return [update.sequence for update in self.updates]


def test_a_new_worker_reads_only_the_newest_base_and_what_follows(cluster, publisher):
    assert publisher.latest() is None
    updates = [update(kind, number) for number, kind in enumerate(["base", "slot", "base", "hourly", "slot"])]
    publisher.publish(updates[:3])
    Publisher(cluster).publish(updates[3:])
    worker = Worker(cluster)
    worker.catch_up()
    assert (worker.updates, worker.skipped) == (updates[2:], [])
    latest = publisher.latest()
    assert (latest.sequence, latest.version, latest.clock) == (4, "v4", 1200)


def test_200_mb_pass_through_a_broker_with_default_limits(cluster, publisher):
    base = update("base", 1, 200_000_000)
    publisher.publish([base])
    worker = Worker(cluster)
    worker.catch_up()
    assert list(map(checksum, worker.updates)) == [checksum(base)]


def test_cut_off_and_damaged_updates_are_skipped(cluster, publisher):
    worker = Worker(cluster)
    publisher.publish([update("base", 1)])
    publish_damaged(cluster, update("hourly", 2, 3 * CHUNK_BYTES), "cut off")
    assert publisher.latest().sequence == 1
    publish_damaged(cluster, update("hourly", 3), "flipped bit")
    Publisher(cluster).publish([update("hourly", 4)])
    assert worker.catch_up() == Worker(cluster).catch_up() == [1, 4]
    assert ["update 3 is cut off or damaged" in reason for reason in worker.skipped] == [True]


@pytest.mark.parametrize("fault", ["flipped bit", "unusable"])
def test_a_bad_base_leaves_workers_on_the_previous_one_without_the_bad_ones_updates(cluster, publisher, fault):
    running = Worker(cluster, refuse=[3])
    publisher.publish([update("base", 1), update("slot", 2)])
    running.catch_up()
    if fault == "unusable":
        publisher.publish([update("base", 3)])
    else:
        publish_damaged(cluster, update("base", 3), fault)
    Publisher(cluster).publish([update("hourly", 4), update("slot", 5)])
    assert running.catch_up() == Worker(cluster, refuse=[3]).catch_up() == [1, 2]


def test_updates_sent_again_after_a_crash_change_nothing(cluster, publisher):
    worker = Worker(cluster)
    updates = [update(kind, number) for number, kind in enumerate(["base", "hourly", "base", "slot", "slot"])]
    publisher.publish(updates[:1])
    worker.catch_up()
    publisher.publish(updates[1:4])
    Publisher(cluster).publish(updates[1:])
    assert worker.catch_up() == [0, 1, 2, 3, 4]
    assert Worker(cluster).catch_up() == [2, 3, 4]


def test_a_follower_ignores_what_it_already_applied(cluster, publisher):
    worker = Worker(cluster)
    messages = []
    for each in [update("base", 1), update("slot", 2)]:
        publisher.publish([each])
        messages += [*split(each.payload), (MANIFEST_KEY, publisher.latest().encode())]
    write(cluster, messages)
    assert (worker.catch_up(), worker.skipped) == ([1, 2], [])


def test_a_base_applies_even_when_its_sequence_starts_over(cluster, publisher):
    worker = Worker(cluster)
    publisher.publish([update("base", 50), update("slot", 51), update("base", 1), update("slot", 2)])
    assert worker.catch_up() == [50, 51, 1, 2]


def test_the_topic_keeps_only_the_last_two_bases(cluster, publisher):
    publisher.publish([update("slot" if number % 2 else "base", number) for number in range(8)])
    with closing(open_reader(cluster)) as reader:
        assert reader.get_watermark_offsets(TopicPartition(cluster.topic("models"), 0)) == (8, 16)


def test_an_update_without_a_base_is_refused(publisher):
    with pytest.raises(DsetaError, match="no checkpoint"):
        publisher.publish([update("slot", 1)])


def test_an_unknown_format_is_neither_read_nor_written_over(cluster, publisher):
    worker = Worker(cluster)
    publisher.publish([update("base", 1)])
    write(cluster, [(MANIFEST_KEY, b'{"format": 2}')])
    assert worker.catch_up() == [1]
    assert "format 2" in worker.skipped[0]
    with pytest.raises(FormatError, match="format 2"):
        Publisher(cluster).publish([update("base", 2)])


def test_format_1_stays_readable():
    assert Manifest.decode(MANIFEST).assemble([b"wei", b"ghts"]) == Update("base", 7, "v7", 60, b"weights")


def test_no_damage_to_the_topic_gets_a_wrong_update_through(cluster, publisher):
    rng, base = random.Random(0), update("base", 1)
    publisher.publish([base])
    worker, manifest, slot = Worker(cluster), publisher.latest(), update("slot", 2)
    manifest = msgspec.structs.replace(
        manifest, kind="slot", sequence=2, version="v2", clock=600, checksum=checksum(slot)
    )
    messages = []
    for _ in range(2000):
        values = [bytearray(slot.payload), bytearray(manifest.encode())]
        damaged = rng.choice(values)
        damaged[rng.randrange(len(damaged) - 20)] ^= 1 << rng.randrange(8)  # the end is an offset, only a hint
        messages += zip([FIRST_CHUNK_KEY, MANIFEST_KEY], map(bytes, values), strict=True)
        messages.append((rng.choice([None, MANIFEST_KEY]), rng.choice([None, b"", b"[]", rng.randbytes(9)])))
    write(cluster, messages)
    publisher.publish([update("slot", 3)])
    assert worker.catch_up() == [1, 3]
