"""Feeds messages to the topics in time order. They wait in a temporary file, so files of any size and order will do."""

import math
import os
import tempfile
import time
from collections.abc import Mapping

import numpy as np
from rich.progress import Progress

from dseta.model_core.arrays import Floats, offsets_of
from dseta.model_core.events.layout import Kind
from dseta.serving.kafka import Cluster
from dseta.streams.files.feeds import Feed
from dseta.streams.kafka.producing import Sender
from dseta.streams.watermark import JUMP_S, without_strays


def replay(
    cluster: Cluster,
    feeds: Mapping[Kind, Feed],
    progress: Progress,
    until: float = math.inf,
    speed: float = math.inf,
) -> dict[Kind, int]:
    """Sends what was known by `until`, `speed` times as fast as it happened. Returns the messages sent."""
    cluster.ensure_topics(*feeds)
    kinds, sent = list(feeds), dict.fromkeys(feeds, 0)
    with tempfile.TemporaryFile() as spool:
        parts = [np.empty((0, 3))]  # a row for each message: its time, topic and size, which is -1 for a tombstone
        reading = progress.add_task("reading", total=None)
        for topic, feed in enumerate(feeds.values()):
            for times, values in feed:
                spool.writelines(value or b"" for value, at in zip(values, times, strict=True) if not at > until)
                lengths = [-1 if value is None else len(value) for value in values]
                part = np.column_stack([times, np.full(len(times), topic), lengths])
                parts.append(part[~(times > until)])
                progress.advance(reading, len(values))
        progress.remove_task(reading)
        spool.flush()
        index = np.concatenate(parts)
        times, (topics, sizes) = _sending_times(index[:, 0]), index[:, 1:].astype(np.int64).T
        starts, order = offsets_of(sizes.clip(0)), np.argsort(times, kind="stable")
        # Nobody wants to sit through the months between two recordings.
        gaps_s = np.diff(times[order], prepend=times[order[:1]])
        due = time.monotonic() + np.cumsum(np.where(gaps_s > JUMP_S, 0, gaps_s)) / speed
        sender = Sender(cluster)
        for at, due_at in progress.track(zip(order, due, strict=True), len(order), description="sending"):
            if (wait_s := due_at - time.monotonic()) > 0:
                time.sleep(wait_s)
            sender.send(kinds[topics[at]], None if sizes[at] < 0 else os.pread(spool.fileno(), sizes[at], starts[at]))
            sent[kinds[topics[at]]] += 1
        sender.flush()
    return sent


def _sending_times(times: Floats) -> Floats:
    """A message with no time or a stray one goes in the middle, where it can neither start the watermark nor end it."""
    believed = without_strays(np.unique(times[~np.isnan(times)]))
    if not len(believed):
        return np.zeros(len(times))
    return np.where((times >= believed[0]) & (times <= believed[-1]), times, believed[len(believed) // 2])
