"""`dseta store` and `dseta models`, with the learner running and stopped."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import polars as pl
import pytest
from typer.testing import CliRunner

from dseta.cli import app
from dseta.model_core.errors import DsetaError, FormatError
from dseta.model_core.events.messages import Update
from dseta.replay_store.check import check
from dseta.replay_store.store import Store
from dseta.simulator import TINY
from dseta.streams.service.control import answer_commands
from tests.support.engines import between, in_outbox, open_engine, trained_store
from tests.support.processes import imported_by
from tests.support.updates import tiny_city

START, MORNING = TINY.time_of(2), TINY.time_of(2, 9)


def dseta(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with open_engine(path := trained_store(tmp_path_factory.mktemp("store"))) as (engine, _):
        engine.ingest(between(tiny_city()[2], START, MORNING + 5400))
        engine.run_until(MORNING + 1800)
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "store")


@contextmanager
def running(path):
    """An engine that writes without a pause, and answers commands as the learner's loop does."""
    stop = threading.Event()

    def run():
        while not stop.wait(0.005):
            engine.alert("test", "a write")
            answer_commands(engine)

    with open_engine(path) as (engine, _), ThreadPoolExecutor() as pool:
        loop = pool.submit(run)
        try:
            yield
        finally:
            stop.set()
        loop.result()


def files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("learner", [running, nullcontext])
def test_a_backup_restores_to_the_same_store(path, tmp_path, learner):
    events, backup = between(tiny_city()[2], stop=MORNING + 5400), tmp_path / "backup"
    counts = f"{len(events.trips):,} trips and {len(events.readings):,} readings"
    with learner(path):
        assert counts in dseta("store", "check", "--store", path)
        assert counts in dseta("store", "backup", "--store", path, "--out", backup)
    before = files(backup)
    assert counts in dseta("store", "restore", "--backup", backup, "--store", tmp_path / "restored")
    assert files(backup) == before
    assert sorted(file.name for file in path.iterdir()) == ["FORMAT", "rocksdb"]
    with open_engine(path) as (engine, _), open_engine(tmp_path / "restored") as (restored, _):
        assert restored.snapshot().release.encode() == engine.snapshot().release.encode()
        assert restored.now == engine.now


def test_a_copy_never_replaces_a_store(path, original):
    with pytest.raises(DsetaError, match="already holds a store"):
        dseta("store", "restore", "--backup", original, "--store", path)


@pytest.mark.parametrize("pattern", ["*.blob", "*.sst"])
def test_a_flipped_bit_fails_the_check_and_is_not_restored(path, tmp_path, pattern):
    Store(path).close()  # the log goes into tables
    file = max(path.rglob(pattern), key=lambda file: file.stat().st_size)
    data = bytearray(file.read_bytes())
    data[len(data) // 3 :: 1000] = bytes(byte ^ 1 for byte in data[len(data) // 3 :: 1000])
    file.write_bytes(data)
    with pytest.raises(DsetaError, match="Corruption"):
        dseta("store", "check", "--store", path)
    with pytest.raises(DsetaError, match="Corruption"):
        dseta("store", "restore", "--backup", path, "--store", tmp_path / "restored")
    assert not list((tmp_path / "restored").iterdir())


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda store, transaction: transaction.put(store.seen, "lost", b""), "1 trips were taken in, but are missing"),
        (lambda store, transaction: transaction.delete(store.seen, store.seen.names()[0]), "missing from the index"),
        (
            lambda store, transaction: transaction.put(store.open_trips, "99", next(store.open_trips.items())[1]),
            "stored twice",
        ),
        (
            lambda store, transaction: transaction.delete(store.releases, store.releases.names()[-1]),
            "initial-.* is missing",
        ),
    ],
)
def test_the_check_finds_parts_that_do_not_agree(path, damage, fault):
    with Store(path) as store, store.transaction() as transaction:
        damage(store, transaction)
    with pytest.raises(FormatError, match=fault):
        check(path)


@pytest.mark.parametrize("learner", [running, nullcontext])
def test_a_rollback_holds_until_it_is_lifted(path, learner):
    with learner(path):
        rows = [line.split() for line in dseta("models", "list", "--store", path).splitlines()[1:]]
        first = rows[0][0]
        assert (rows[0][3], [row[3] for row in rows].count("live")) == ("stored", 1)
        with pytest.raises(DsetaError, match="no version <nightly>"):
            dseta("models", "rollback", "<nightly>", "--store", path)
        dseta("models", "rollback", first, "--store", path)
        assert f"A rollback holds {first}" in dseta("models", "list", "--store", path)
    with open_engine(path) as (engine, _):
        engine.run_until(MORNING + 3600)
        assert in_outbox(engine, Update)[-1].version == first
    with learner(path):
        dseta("models", "rollback", "--lift", "--store", path)
    with open_engine(path) as (engine, _):
        engine.run_until(MORNING + 7200)
        assert engine.snapshot().version.startswith("hourly")


def test_beside_a_running_learner_no_command_waits_for_torch(path):
    with running(path):
        assert "torch" not in imported_by("store check", store=path)
        assert "torch" not in imported_by("models rollback --lift", store=path)


def test_a_command_that_was_killed_is_not_carried_out_and_leaves_nothing(path):
    (left := path / "command-killed").mkdir()
    (left / "alive").touch()
    (left / "request").write_text('{"type": "Hold", "version": "link-sum"}')
    with open_engine(path) as (engine, _):
        answer_commands(engine)
        assert engine.snapshot().version != "link-sum"
    assert not left.exists()


@pytest.mark.parametrize(("marker", "fault"), [("99", "format 99"), (None, "not a store")])
def test_every_command_refuses_an_unknown_format_untouched(path, tmp_path, marker, fault):
    (path / "FORMAT").write_text(marker) if marker else (path / "FORMAT").unlink()
    before = files(tmp_path)
    for command in (
        ["store", "check", "--store", path],
        ["store", "backup", "--store", path, "--out", tmp_path / "out"],
        ["store", "restore", "--backup", path, "--store", tmp_path / "out"],
        ["models", "list", "--store", path],
        ["models", "rollback", "link-sum", "--store", path],
    ):
        with pytest.raises(FormatError, match=fault):
            dseta(*command)
    with pytest.raises(FormatError, match=fault):
        Store(path)
    assert files(tmp_path) == before


@pytest.mark.parametrize("learner", [running, nullcontext])
def test_an_import_adds_what_the_store_lacks_and_counts_the_rest(path, tmp_path, learner):
    city, before = tiny_city()[0], check(path)
    trips = city.trips.filter(pl.col("depart") < TINY.time_of(1))
    earlier = trips.with_columns(pl.col("depart") - 86_400, trip_id="old " + pl.col("trip_id"))
    ancient = earlier[:300].with_columns(pl.col("depart") - 200 * 86_400, trip_id="very " + pl.col("trip_id"))
    pl.concat([trips, earlier, ancient]).write_parquet(tmp_path / "trips.parquet")
    city.traffic[:50].with_columns(pl.col("slot_start") - 86_400).vstack(city.traffic[:50]).write_csv(
        tmp_path / "old.csv"
    )
    with learner(path):
        output = dseta(
            "import", "--store", path, "--trips", tmp_path / "trips.parquet", "--traffic", tmp_path / "old.csv"
        )
    assert "added 600 trips and 50 readings; skipped 600 trips that the store has, and 300 too old" in output
    assert (check(path).trips, check(path).readings) == (before.trips + 600, before.readings + 50)
    with open_engine(path) as (engine, _):
        assert engine.advance(engine.now).stage == "initial"
