"""`predict` and `predict_batch` against forward passes and LightGBM: `python -m benchmarks.library [LINKS...]`.

Each contender starts from the same queries, with the user's own link ids, and validates them.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import lightgbm
import numpy as np
import polars as pl
import torch

from benchmarks.cities import at_each_size, served_city
from benchmarks.forward_pass import forward, torch_model
from dseta.model_core.arrays import nest
from dseta.model_core.events.records import TRIPS
from dseta.model_core.models.batch import LinkBatch, RouteBatch
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.training.tensors import on_torch
from dseta.model_core.validation.queries import parse_queries
from dseta.peers import boosting, features
from dseta.serving.predictor import Predictor

BATCH, UPDATE_EVERY_S = 8192, 10


def routes_of(served, queries):
    return parse_queries(queries, served.snapshot.network, served.snapshot.zone, served.now())[0]


def plain(served, queries):
    return forward(served.snapshot, routes_of(served, queries))


@torch.inference_mode()
def padded(served, queries, size):
    """The whole model on routes of like length, each padded to the longest of its batch."""
    snapshot, routes, answers = served.snapshot, routes_of(served, queries), []
    network, traffic = snapshot.network, snapshot.traffic
    for rows in np.array_split(np.argsort(np.diff(routes.offsets)), len(routes) // size):
        part = routes.take(rows)
        shape, week_slots = shape_of(part, network), traffic.calendar.week_slots(part.depart)
        inputs = traffic.inputs(snapshot.release.profile, part, shape)
        if (effect := traffic.district_effect(part)) is not None:
            inputs = inputs.shocked(effect)
        links = LinkBatch.of(network, part.links, inputs.of_links, week_slots.repeat(np.diff(part.offsets)))
        batch = RouteBatch.of(network, part, shape, inputs.of_routes, week_slots)
        answers.append(torch_model(snapshot)(*map(on_torch, pad(links, batch))).numpy())
    return snapshot.calibration.seconds(np.concatenate(answers), routes.question)


def pad(links, routes):
    counts = np.diff(routes.offsets)[:, None]
    steps = np.arange(counts.max())
    at = (routes.offsets[:-1, None] + np.minimum(steps, counts - 1)).ravel()
    share, stretches = routes.share.take(at) * (steps < counts).ravel(), routes.stretches.take(at)
    links = type(links)(*(column.take(at, 0) for column in vars(links).values()))
    return links, replace(routes, offsets=np.arange(len(counts) + 1) * len(steps), share=share, stretches=stretches)


def boosted(served, trips):
    """The peer of `--compare`. Its links' times and its features of recent errors are taken as given, at no cost."""
    snapshot, calendar = served.snapshot, served.snapshot.traffic.calendar

    of_links = snapshot.table.rows[0][:, :3].copy()  # three numbers a link, which it too would have at hand

    def described(queries):
        routes = routes_of(served, queries)
        frame = trips[: len(routes)].with_columns(nest("links", routes.links, routes.offsets))
        sums = np.add.reduceat(of_links.take(routes.links, axis=0), routes.offsets[:-1]).T
        return frame.with_columns(link_sum_s=sums[0], profile_s=sums[1], live_share=sums[2] / np.diff(routes.offsets))

    def table(frame):
        return np.hstack([features.known_at_departure(frame, snapshot.network, calendar).to_numpy(), recent])

    def predict(queries):
        frame = described(queries)
        return frame["link_sum_s"].to_numpy() * np.exp(model.predict(table(frame), num_threads=1))

    known = described(trips.select("links").to_arrow())
    recent = np.zeros((len(trips), 6), np.float32)
    data = lightgbm.Dataset(table(known), features.slowdown(known))
    model = lightgbm.train(boosting.parameters(len(known)), data, boosting.ROUNDS)
    return predict


def best_s(contenders, rounds):
    """In turns, so that a busy moment of the machine does not fall on one alone."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            started = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - started)
    return {name: min(each) for name, each in times.items()}


def waits_s(predictor, queries, seconds):
    """Of queries that come at a steady 1,000 a second, each timed from when it was due."""
    waits, start = [], time.perf_counter()
    for number in range(int(1000 * seconds)):
        due = start + number / 1000
        if (early_s := due - time.perf_counter()) > 0:
            time.sleep(early_s)
        predictor.predict(queries[number % len(queries)])
        waits.append(time.perf_counter() - due)
    return waits


def quiet_and_busy_p99_s(predictor, queries, updates):
    """In turns, without updates and with one applied by another thread as the turn begins."""
    assert {update.kind for update in updates} == {"slot", "hourly"}
    quiet, busy = [], []
    with ThreadPoolExecutor(1) as follower:
        for update in updates:
            quiet += waits_s(predictor, queries, UPDATE_EVERY_S)
            applying = follower.submit(predictor.apply, [update])
            busy += waits_s(predictor, queries, UPDATE_EVERY_S)
            applying.result(timeout=0)
    return np.quantile([quiet, busy], 0.99, axis=1)


def measure(links):
    city, predictor = served_city(links), Predictor()
    predictor.apply(city.updates[:11])
    served, trips = predictor.served(), city.trips.sample(BATCH, seed=0, shuffle=True)
    asked = trips.drop("trip_id", "depart", "duration_s")
    table, singles = asked.to_arrow(), asked.head(1000).to_dicts()
    print(f"{links:,} links, {trips['links'].list.len().mean():.0f} a route")

    own = plain(served, table)[:, 0]
    assert np.allclose(predictor.predict_batch(table)["eta_s"], own, rtol=1e-3)
    assert np.allclose(np.sort(padded(served, table, 64)[:, 0]), np.sort(own), rtol=1e-3)
    blank = pl.DataFrame(schema=TRIPS)
    full = pl.concat([blank, trips], how="diagonal_relaxed").cast(TRIPS)
    times = best_s(
        {
            "predict_batch": partial(predictor.predict_batch, table),
            **{f"padded, by {size}": partial(padded, served, table, size) for size in (128, 256, 512)},
            "unpadded forward": partial(plain, served, table),
            "LightGBM": partial(boosted(served, full), table),
        },
        rounds=8,
    )
    for name, seconds in times.items():
        print(f"  {name:20}{BATCH / seconds:10,.0f} routes a second{seconds / times['predict_batch']:6.1f}x")
    times = best_s(
        {
            "predict": lambda: [predictor.predict(query) for query in singles],
            "plain forward": lambda: [plain(served, [query]) for query in singles],
        },
        rounds=8,
    )
    for name, seconds in times.items():
        print(f"  {name:20}{1e6 * seconds / len(singles):10.0f} µs{seconds / times['predict']:6.1f}x")
    quiet_s, busy_s = quiet_and_busy_p99_s(predictor, singles, city.updates[11:14])
    print(f"  p99: {1e6 * quiet_s:.0f} µs quiet, {1e6 * busy_s:.0f} µs with updates ({busy_s / quiet_s:.1f}x)")


if __name__ == "__main__":
    at_each_size(measure)
