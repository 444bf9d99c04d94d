"""Queries of two points, through the library: `python -m benchmarks.routing [LINKS...]`."""

import time
from dataclasses import replace

import numpy as np

from benchmarks.cities import at_each_size, served_city
from benchmarks.library import best_s
from dseta.model_core.matching.snapping import places_at, point_of
from dseta.model_core.routing import router
from dseta.serving.predictor import Predictor

QUERIES = 1000


def measure(links):
    city, predictor = served_city(links), Predictor()
    predictor.apply(city.updates[:11])
    snapshot, routes = predictor.served().snapshot, city.trips.sample(QUERIES, seed=0)["links"]
    network, began = snapshot.network, time.perf_counter()
    router.learned(network, replace(snapshot.release.profiles.driven))
    print(f"{links:,} links: the landmarks of a new model take {time.perf_counter() - began:.2f} s")

    anywhere = np.random.default_rng(0).integers(1, len(network), (2, QUERIES // 10))
    of_trips = [network.index.of_column(ends) for ends in (routes.list.first(), routes.list.last())]
    for name, ends in {"the ends of trips": of_trips, "any two links": anywhere}.items():
        points = (point_of(network, places_at(each, 0.5).places).tolist() for each in ends)
        queries = [{"origin": origin, "destination": end} for origin, end in zip(*points, strict=True)]
        km = np.mean([answer["distance_m"] for answer in predictor.predict_batch(queries)]) / 1000
        runs = {
            "singly": lambda queries=queries: [predictor.predict(query) for query in queries],
            "in a batch": lambda queries=queries: predictor.predict_batch(queries),
        }
        times = (f"{how} {1e3 * seconds / len(queries):.2f} ms" for how, seconds in best_s(runs, rounds=3).items())
        print(f"  {name}, {km:.0f} km: {', '.join(times)}", flush=True)


if __name__ == "__main__":
    at_each_size(measure)
