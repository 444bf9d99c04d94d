"""Each kind of query, one at a time, in the library and over HTTP: `python -m benchmarks.queries [LINKS...]`."""

from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import orjson
import polars as pl
from prometheus_client import CollectorRegistry

from benchmarks.cities import at_each_size, served_city
from benchmarks.library import best_s
from dseta.model_core.matching.snapping import places_at, point_of
from dseta.serving.api import eta_handlers
from dseta.serving.http import App
from dseta.serving.predictor import Predictor
from tests.support.serving import running

QUERIES, SIDE, DISTRICT_M = 200, 100, 5000


def requests(city, served):
    """By kind. Stops and matrices are drawn from one district."""
    network, routes = served.snapshot.network, city.trips.sample(QUERIES, seed=0)["links"].to_list()

    def points(rows):
        return point_of(network, places_at(np.array(rows), 0.5).places).tolist()

    near = np.flatnonzero((abs(network.ends[:, 0]) < DISTRICT_M).all(axis=1))[1:]
    district = points(np.random.default_rng(0).choice(near, 7 * QUERIES))
    halfway = points(network.index.of_column(pl.Series([links[len(links) // 2] for links in routes])))
    routed = [{"links": links} for links in routes]
    tours = (district[at : at + 7] for at in range(0, len(district), 7))
    return {
        "a route": routed,
        "with quantiles": [query | {"quantiles": [0.5, 0.95]} for query in routed],
        "explained": [query | {"explain": True} for query in routed],
        "time left": [query | {"position": at, "elapsed_s": 600} for query, at in zip(routed, halfway, strict=True)],
        "arrive_by": [query | {"arrive_by": served.now() + 7200} for query in routed],
        "five stops": [{"origin": a, "destination": b, "stops": [{"at": at} for at in via]} for a, b, *via in tours],
        "100 x 1": [{"origins": district[:SIDE], "destinations": district[-1:]}],
        "100 x 100": [{"origins": district[:SIDE], "destinations": district[-SIDE:]}],
    }


def measure(links):
    city, predictor, registry = served_city(links), Predictor(), CollectorRegistry()
    predictor.apply(city.updates[:11])
    print(f"{links:,} links, in ms each")
    with (
        running(App(eta_handlers(predictor, registry), registry)) as port,
        closing(HTTPConnection("127.0.0.1", port)) as client,
    ):

        def post(request):
            client.request("POST", "/v1/matrix" if "origins" in request else "/v1/eta", orjson.dumps(request))
            response = client.getresponse()
            assert orjson.loads(response.read())["eta_s"]

        for kind, asked in requests(city, predictor.served()).items():
            matrix = "origins" in asked[0]
            runs = {
                "library": lambda asked=asked, matrix=matrix: [
                    predictor.matrix(**each) if matrix else predictor.predict(each) for each in asked
                ],
                "HTTP": lambda asked=asked: list(map(post, asked)),
            } | ({} if matrix else {"in a batch": lambda asked=asked: predictor.predict_batch(asked)})
            times = (f"{how} {1e3 * seconds / len(asked):.3g}" for how, seconds in best_s(runs, rounds=2).items())
            print(f"  {kind}: {', '.join(times)}", flush=True)


if __name__ == "__main__":
    at_each_size(measure)
