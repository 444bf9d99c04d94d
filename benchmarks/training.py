"""Training against padded batches with dense Adam, and `dseta train` in one process and in two.

python -m benchmarks.training [LINKS...]
"""

import os
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

from benchmarks.cities import SIZES, served_city
from benchmarks.library import best_s, pad
from dseta.model_core.events.calendar import HOUR_S
from dseta.model_core.events.fields import POINTS
from dseta.model_core.events.records import Routes
from dseta.model_core.models.layers import Embedding
from dseta.model_core.models.weights import clone
from dseta.model_core.releases.snapshot import Snapshot, encode_network
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.settings import LearningSettings
from dseta.model_core.traffic.inputs import link_time_sum
from dseta.model_core.training.context import TrainingContext
from dseta.model_core.training.history import Segment
from dseta.model_core.training.optimizer import fit, loss_of
from dseta.model_core.training.tensors import on_torch
from dseta.replay_store.store import Store
from dseta.streams.files.readers import read_events
from dseta.streams.trainer import delegate
from tests.support.folders import CACHE

BATCHES = 128, 256, 512, 1024  # the last is a large city's
TIMED_TRIPS = 16_384
HOURS = {75_000: 1}  # how often a night holds the city's trips, where that is not 40
TORCHRUN = "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"


def stored_examples(links, snapshot):
    trips = read_events(snapshot.network, snapshot.zone, CACHE / f"served-{links}" / "trips.parquet").trips
    inputs = snapshot.inputs(routes := Routes.of(trips))
    link_sum_s = link_time_sum(snapshot.network, inputs, shape_of(routes, snapshot.network).share)
    return trips.drop(POINTS).with_columns(inputs.columns(), link_sum_s=link_sum_s, question=routes.question)


def ours(model):
    return lambda batches: fit(model, batches, TIMED_TRIPS, 1)


def padded_sums(values, weights, offsets):
    return (values.T * weights).unflatten(1, (len(offsets) - 1, -1)).sum(2).T


def looked_up(table, rows):
    return torch.embedding(table.weight, torch.from_numpy(rows), sparse=True)


def padded(model):
    """The same model on torch's own operators, with dense gradients and one fused Adam for all the weights."""
    model = on_torch(model)
    model.dropping = True
    adam = torch.optim.Adam([weight.requires_grad_() for weight in model.weights().values()], fused=True)
    dense = {table.weight: torch.zeros_like(table.weight) for table in model.layers(Embedding)}

    @patch.object(Embedding, "lookups", [])
    @patch("dseta.model_core.models.base.run_sums", padded_sums)
    @patch("dseta.model_core.models.layers.run_sums", padded_sums)
    @patch.object(Embedding, "__call__", looked_up)
    def train(batches):
        for batch in batches:
            links, routes = pad(batch.links, batch.routes)
            loss_of(model, on_torch(replace(batch, links=links, routes=routes)), None, 0).backward()
            for weight, gradient in dense.items():
                weight.grad = gradient.zero_().add_(weight.grad)
            adam.step()
            adam.zero_grad()

    return train


def compare(context, trips, model):
    def timed(train, size):
        train(islice(context.shuffled(trips, size, context.random()), TIMED_TRIPS // size))

    runs = {(way, size): partial(timed, way(clone(model)), size) for way in (ours, padded) for size in BATCHES}
    rates = {name: TIMED_TRIPS / seconds for name, seconds in best_s(runs, rounds=3).items()}
    for size in BATCHES:
        own, theirs = rates[ours, size], rates[padded, size]
        print(f"  batches of {size}: {own:,.0f} trips a second; padded {theirs:,.0f}, {own / theirs:.1f}x")
    own, theirs = (max(rates[way, size] for size in BATCHES) for way in (ours, padded))
    print(f"  each at its best: {own / theirs:.1f}x", flush=True)


def nights(context, store, trips, model, hours):
    """From the learner's order to the model's return, start-up and teacher included."""
    with store.transaction() as transaction:
        transaction.put(store.blobs, "network", encode_network(context.network))
    for hour in range(hours):
        end = int(context.time) - (24 + hour) * HOUR_S
        with store.transaction() as transaction:
            store.add(transaction, Segment(end, context.calendar.day(end), len(trips)), trips, trips)
    for name, launcher in {"one process": (), "two": (*TORCHRUN, "--local-addr=127.0.0.1")}.items():
        settings = LearningSettings(trainer=[sys.executable, *launcher, "-m", "dseta", "train"])
        began = time.perf_counter()
        delegate(store, replace(context, segments=sorted(store.segments()), settings=settings), model)
        took_s = time.perf_counter() - began
        print(f"  dseta train on {len(trips):,} trips {hours} times over, {name}: {took_s:.1f} s", flush=True)


def main():
    torch.set_num_threads(1)
    os.environ |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    for links in map(int, sys.argv[1:] or SIZES):
        print(f"{links:,} links")
        snapshot = Snapshot.of(served_city(links).updates[0])
        trips, model = stored_examples(links, snapshot), snapshot.release.model
        with TemporaryDirectory() as scratch, Store(Path(scratch)) as store:
            context = TrainingContext(
                snapshot.network, snapshot.traffic.calendar, store, [], snapshot.clock, LearningSettings()
            )
            compare(context, trips, model)
            nights(context, store, trips, model, HOURS.get(links, 40))


if __name__ == "__main__":
    main()
