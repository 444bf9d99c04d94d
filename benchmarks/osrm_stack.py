"""The stack that dseta replaces: OSRM, then a LightGBM correction. `app` serves it, from the folder in $STACK."""

import os
from pathlib import Path

import lightgbm
import numpy as np
import orjson
import osrm
from fastapi import FastAPI, Request, Response

# LightGBM's default number, and that of the peer of `dseta backtest --compare`. Each has 31 leaves.
TREES = 100, 700


class Stack:
    """OSRM runs in this process, which is quicker than to call `osrm-routed`. It gives no geometry, steps or hints."""

    def __init__(self, folder, algorithm="CH", trees=None):
        self.engine = osrm.OSRM(storage_config=str(folder / "map.osrm"), algorithm=algorithm, use_shared_memory=False)
        self.model = trees and lightgbm.Booster(model_file=folder / f"{trees}.txt")

    def route(self, origin, destination):
        ends = [tuple(origin), tuple(destination)]
        found = self.engine.Route(osrm.RouteParameters(coordinates=ends, overview="false", generate_hints=False))
        route = found["routes"][0]
        return route["duration"], route["distance"]

    def predict(self, query):
        seconds, metres = self.route(query["origin"], query["destination"])
        if self.model:
            row = features(seconds, metres, *query["origin"], *query["destination"], query["depart"])
            seconds *= float(np.exp(self.model.predict(np.array([row]), num_threads=1)[0]))
        return {"eta_s": seconds, "distance_m": metres}

    def predict_batch(self, queries):
        found = np.array([self.route(query["origin"], query["destination"]) for query in queries])
        if self.model:
            given = np.array([(*query["origin"], *query["destination"], query["depart"]) for query in queries])
            found[:, 0] *= np.exp(self.model.predict(np.column_stack(features(*found.T, *given.T)), num_threads=1))
        return [{"eta_s": seconds, "distance_m": metres} for seconds, metres in found.tolist()]

    def matrix(self, origins, destinations, depart):
        points = [*map(tuple, origins), *map(tuple, destinations)]
        sides = {"sources": range(len(origins)), "destinations": range(len(origins), len(points))}
        asked = osrm.TableParameters(
            coordinates=points, annotations=["duration", "distance"], generate_hints=False, **sides
        )
        table = self.engine.Table(asked)
        seconds, metres = ([list(row) for row in table[name]] for name in ("durations", "distances"))
        if self.model:
            given = np.array(seconds, float), np.array(metres, float)
            ends = *np.array(origins).T[..., None], *np.array(destinations).T
            rows = np.stack(np.broadcast_arrays(*features(*given, *ends, depart)), axis=-1)
            slowdown = self.model.predict(rows.reshape(-1, rows.shape[-1]), num_threads=1)
            seconds = (given[0] * np.exp(slowdown.reshape(given[0].shape))).tolist()
        return {"eta_s": seconds, "distance_m": metres}


def features(seconds, metres, lon, lat, to_lon, to_lat, depart):
    """Of numbers or of arrays."""
    crow = ((to_lon - lon) ** 2 + (to_lat - lat) ** 2) ** 0.5
    shape = crow, crow / (metres + 1), metres / (seconds + 1)
    return seconds, metres, lon, lat, to_lon, to_lat, *shape, depart % 86_400, depart // 86_400 % 7


def train(folder, trips):
    """`trips` has `origin`, `destination`, `depart` and `duration_s`."""
    stack, ends = Stack(folder), trips.select("origin", "destination", "depart").rows()
    rows = np.array([features(*stack.route(a, b), *a, *b, depart) for a, b, depart in ends])
    data = lightgbm.Dataset(rows, np.log(trips["duration_s"].to_numpy() / (rows[:, 0] + 1)))
    for trees in TREES:
        settings = {"learning_rate": 10 / trees, "num_threads": 1, "verbosity": -1}
        lightgbm.train(settings, data, trees).save_model(folder / f"{trees}.txt")


def app():
    api, stack = FastAPI(), Stack(Path(os.environ["STACK"]), os.environ["ALGORITHM"], int(os.environ["TREES"]))

    @api.post("/v1/eta")
    async def eta(request: Request):  # no thread pool, and no validation
        return Response(orjson.dumps(stack.predict(orjson.loads(await request.body()))), media_type="application/json")

    @api.post("/v1/matrix")
    async def matrix(request: Request):
        return Response(orjson.dumps(stack.matrix(**orjson.loads(await request.body()))), media_type="application/json")

    return api
