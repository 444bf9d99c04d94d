import polars as pl
import pytest

from dseta.model_core.errors import DsetaError, FormatError
from dseta.model_core.events.messages import Alert, Update
from dseta.model_core.events.records import Reject
from dseta.model_core.training.history import Segment
from dseta.replay_store.queues import Outbox, Rows
from dseta.replay_store.store import Store


def test_a_batch_that_fails_stores_nothing(tmp_path):
    def fail(store):
        with store.transaction() as transaction:
            store.add(transaction, Segment(3600, 0, 1), pl.DataFrame({"trip_id": ["a"]}), pl.DataFrame())
            raise RuntimeError

    with Store(tmp_path) as store, pytest.raises(RuntimeError):
        fail(store)
    with Store(tmp_path) as store:
        assert store.segments() == []


def test_rows_that_were_taken_stay_taken_after_a_restart(tmp_path):
    with Store(tmp_path) as store, store.transaction() as transaction:
        rows = Rows(store.waiting_trips)
        rows.add(transaction, pl.DataFrame({"time": [3.0, 1.0, 2.0]}))
        rows.add(transaction, pl.DataFrame({"time": [1.5]}))
        assert pl.concat(rows.take(transaction, 2))["time"].to_list() == [1, 2, 1.5]
    with Store(tmp_path) as store:
        assert Rows(store.waiting_trips, taken_until=2).earliest() == 3


def test_messages_wait_in_order_until_they_are_delivered(tmp_path):
    sent = [
        Update("slot", 1, "v", 2.0, b"\x00\xff"),
        Reject("t", {"offset": 1}, "", "why", "{"),
        *[Alert(1, "a", "b")] * 10,
    ]
    with Store(tmp_path) as store, store.transaction() as transaction:
        outbox = Outbox(store)
        for message in sent:
            outbox.add(transaction, message)
    for delivered in range(3):
        with Store(tmp_path) as store, store.transaction() as transaction:
            outbox = Outbox(store)
            assert list(outbox.messages.values()) == sent[delivered:]
            outbox.remove(transaction, list(outbox.messages)[:1])


def test_a_store_that_is_open_cannot_be_opened_again(tmp_path):
    with Store(tmp_path), pytest.raises(DsetaError, match="has it open"):
        Store(tmp_path)


def test_a_store_of_another_format_is_refused_untouched(tmp_path):
    (tmp_path / "FORMAT").write_text("99\n")
    with pytest.raises(FormatError, match="format 99"):
        Store(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["FORMAT"]
