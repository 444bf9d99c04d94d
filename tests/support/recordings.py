"""A recorded day of the tiny city."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from dseta.model_core.events.layout import STANDARD
from dseta.simulator import TINY
from dseta.streams.files.feeds import file_feeds
from dseta.streams.recordings.archive import MESSAGES
from dseta.streams.recordings.recorder import record_feeds, served_at
from tests.support.updates import ZONE, sample_updates, tiny_city


def at(hour):
    """Of the recorded day."""
    return TINY.time_of(TINY.test_day, hour)


@cache
def tiny_recording(start=0, end=24):
    with TemporaryDirectory() as folder:
        tiny_city()[0].write(folder)
        feeds = file_feeds(Path(folder, "trips.parquet"), Path(folder, "traffic.parquet"), ZONE, STANDARD, 0)
        return record_feeds(feeds, served_at(sample_updates()[0], at(start)), at(end), STANDARD, 0)


def with_messages(recording, trips=(), traffic=(), time=None):
    """In place of its own. Dicts and lists go as JSON."""

    def table(values):
        encoded = [json.dumps(value).encode() if isinstance(value, dict | list) else value for value in values]
        rows = [(time or recording.start + 1, value, 0, offset, None) for offset, value in enumerate(encoded)]
        return pl.DataFrame(rows, MESSAGES, orient="row")

    return replace(recording, messages={"trips": table(trips), "traffic": table(traffic)})


def a_trip(hour, **fields):
    """One that arrives then."""
    return {"trip_id": f"at {hour}", "depart": at(hour) - 100, "duration_s": 100, "links": [1, 2], **fields}
