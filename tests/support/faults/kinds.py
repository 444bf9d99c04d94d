"""The faults. Each checks that it struck, and leaves the deployment running."""

import os
import resource
import shutil
import signal
import time
from contextlib import suppress
from functools import partial
from itertools import chain

from tests.support.faults.feed import HOUR_S
from tests.support.processes import finished
from tests.support.serving import call, eventually


def _send_and_pause(city):
    city.send()
    time.sleep(city.random.uniform(0, 0.6))


def _has_ended(city):
    return not city.learner.process.is_alive()


def kill_learner(city):
    _send_and_pause(city)
    city.learner.kill()
    city.start_learner()


def stop_learner(city):
    _send_and_pause(city)
    assert city.learner.terminate() == 0
    city.start_learner()


def kill_learner_at(trap, city):
    (city.folder / trap).touch()
    if trap == "night":
        city.send(int(-city.feed.now // HOUR_S % 24))
    city.send_until(lambda: not (city.folder / trap).exists())
    assert city.learner.process.wait() == -signal.SIGKILL
    city.start_learner()


def spoil_training(trap, cause, city):
    def refusals():
        return city.learner.process.log.read_text().count(cause)

    before = refusals()
    (city.folder / trap).touch()
    city.send_until(lambda: not (city.folder / trap).exists())
    eventually(lambda: refusals() > before)


def kill_matcher(city):
    _send_and_pause(city)
    assert city.matcher.is_alive()
    city.matcher.kill()
    city.start_matcher()


def kill_worker(city):
    _send_and_pause(city)
    city.workers.pop(city.random.randrange(2)).kill()
    city.workers.append(city.new_worker())


def restart_broker(city):
    """Half of the times the learner is killed too. The workers serve on, and say that their model grows older."""
    _send_and_pause(city)
    city.broker.stop(kill=city.random.random() < 0.7)
    if both := city.random.random() < 0.5:
        city.learner.kill()
    time.sleep(0.5)
    for worker in city.workers:
        for name in ("dseta_model_age_seconds", "dseta_traffic_age_seconds"):
            before = worker.metric(name)
            assert worker.metric(name) > before > 0
    city.broker.start()
    if both:
        city.start_learner()


def fill_disk(city):
    """Without a disk to fill, a limit on the size of files makes the writes fail."""
    process = city.learner.process
    if city.disk:
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(0.1)
        for log in city.store.glob("rocksdb/*.log"):
            os.truncate(log, log.stat().st_size)  # RocksDB reserves room beyond the end, enough for days of this city
        with suppress(OSError), (city.disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))
        os.kill(process.pid, signal.SIGCONT)
    else:
        size = max(path.stat().st_size for path in (process.log, *city.folder.glob("guarded.jsonl"))) + 20_000
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, size))
    city.send_until(lambda: _has_ended(city))
    assert process.exitcode == 1
    assert "could not write to the store" in process.log.read_text()
    if city.disk:
        (city.disk / "filler").unlink()
    city.start_learner()


def duplicate_events(city):
    """An hour from any time in the past comes again, and the next comes twice."""
    city.send()
    city.feed.send(city.random.choice(city.feed.past) + city.feed.past[-1])


def reorder_events(city):
    """Two hours' trips and traffic are shuffled."""
    messages = city.feed.next_hour() + city.feed.next_hour()
    fixes, others = ([message for message in messages if (message[0] == "gps") == gps] for gps in (True, False))
    city.feed.send(fixes + city.random.sample(others, len(others)))


def import_history(kill, city):
    """An earlier day, an hour that is stored, and one that was held up: it also comes late, on the topics."""
    held_up = city.feed.next_hour()
    city.feed.send([message for message in held_up if message[0] == "gps"])
    held_up = [message for message in held_up if message[0] != "gps"]
    city.send(2)
    city.settle()
    city.feed.send(held_up[::2])
    if kill:
        (city.folder / "import").touch()
    command = city.start_import(city.feed.earlier_day() + city.feed.past[-3] + city.feed.past[-1])
    if kill:
        assert city.learner.process.wait() == -signal.SIGKILL
        city.start_learner()
    assert command.wait() == 0
    assert "rejected 0 records" in command.log.read_text()
    city.feed.send(held_up[1::2])


def change_map(city):
    """The hour that comes while the learner is down, and one that comes again, still name the old links."""
    _send_and_pause(city)
    city.random.choice([city.learner.kill, city.learner.terminate])()
    city.send()
    city.feed.split_roads(4)
    city.feed.network.write_csv(city.folder / "links.csv")
    (city.folder / "map").touch()
    city.start_learner()
    kill_matcher(city)
    city.feed.send(city.random.choice(city.feed.past))


def lose_store(restore, city):
    backup = city.folder / "backup"
    shutil.rmtree(backup, ignore_errors=True)
    assert finished("store backup", store=city.store, out=backup)[0] == 0
    city.send(2)
    city.settle()
    city.learner.kill()
    shutil.rmtree(city.store)
    if restore:
        assert finished("store restore", backup=backup, store=city.store)[0] == 0
    city.start_learner()
    city.send()
    city.settle()
    assert "store-behind" in city.learner.process.log.read_text()
    if city.feed.history and not restore:  # the topics cannot bring it back
        assert city.start_import(list(chain(*city.feed.history))).wait() == 0


def roll_back(city):
    """The hold outlasts a kill of the learner, and reaches a new worker."""
    rows = [line.split() for line in finished("models list", store=city.store)[1].splitlines()]
    version = [row[0] for row in rows if row[3] != "refused" and not row[0].startswith("hourly")][-1]
    assert finished(f"models rollback {version}", store=city.store)[0] == 0
    kill_learner(city)
    kill_worker(city)
    city.settle()
    for worker in city.workers:
        worker.wait_for(lambda port=worker.port: call(port, "/readyz")[1]["model_version"] == version)
    assert finished("models rollback --lift", store=city.store)[0] == 0


def start_second_learner(city):
    second = city.new_learner(city.folder / "second").process
    assert second.wait() == 1
    assert "another learner is running" in second.log.read_text()


# Each with how often the long run injects it.
FAULTS = {
    "kill -9 of the learner at a random moment": (kill_learner, 30),
    "kill -9 just after a write": (partial(kill_learner_at, "write"), 12),
    "kill -9 in hourly training": (partial(kill_learner_at, "hourly"), 12),
    "kill -9 in a night's training": (partial(kill_learner_at, "night"), 5),
    "kill -9 between chunks and manifest": (partial(kill_learner_at, "chunks"), 12),
    "kill -9 just after a manifest": (partial(kill_learner_at, "manifest"), 8),
    "kill -9 before the outbox is cleared": (partial(kill_learner_at, "delivery"), 8),
    "SIGTERM of the learner": (stop_learner, 6),
    "kill -9 of the matcher": (kill_matcher, 15),
    "kill -9 of a worker": (kill_worker, 20),
    "a broker restart": (restart_broker, 6),
    "a hung trainer": (partial(spoil_training, "hang", "it hung"), 6),
    "a trainer that wrecks the model": (partial(spoil_training, "wreck", "of their norm"), 8),
    "a full disk": (fill_disk, 10),
    "duplicated events": (duplicate_events, 20),
    "reordered events": (reorder_events, 20),
    "an import": (partial(import_history, False), 4),
    "kill -9 in an import": (partial(import_history, True), 4),
    "a new map": (change_map, 4),
    "a store restored from a backup": (partial(lose_store, True), 4),
    "a lost store": (partial(lose_store, False), 1),
    "a rollback, then kills": (roll_back, 4),
    "a second learner": (start_second_learner, 3),
}
