import asyncio
import json
import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import shapely
from prometheus_client import CollectorRegistry

from dseta.model_core.events.fields import ENDS, POINTS, ROUTE_FORMS
from dseta.serving.api import MAX_BATCH, MAX_QUERY_BYTES, SMALL_CELLS, eta_handlers
from dseta.serving.http import App
from dseta.serving.predictor import Predictor, Served
from dseta.simulator.streets import CENTRE
from tests.support.serving import about, call, running


def make_app(predictor):
    registry = CollectorRegistry()
    return App(eta_handlers(predictor, registry), registry)


@pytest.fixture(scope="module")
def port(run):
    with running(make_app(run.predictor())) as port:
        yield port


def respond_to_all(predictor, bodies):
    """Starts them all in one turn of the loop."""
    handler = make_app(predictor).handlers["POST", "/v1/eta"]

    async def gather():
        return await asyncio.gather(*map(handler, bodies))

    return [(status, json.loads(body)) for status, _, body in asyncio.run(gather())]


def test_the_server_answers_as_the_library_does(run, port):
    queries = [*run.queries, {"links": []}]
    expected = about(run.predictor().predict_batch(queries))
    assert call(port, "/v1/eta", queries[0]) == (200, expected[0])
    assert call(port, "/v1/eta", queries[-1]) == (422, expected[-1])
    assert call(port, "/v1/eta", queries * 30) == (200, expected * 30)
    assert call(port, "/v1/eta", b" []") == (200, [])


def test_single_queries_of_one_loop_turn_share_a_call_and_get_their_own_answers(run, monkeypatch):
    predictor, queries, sizes, answer = run.predictor(), [7, *run.queries], [], Served.answer
    expected = about(predictor.predict_batch(queries))
    monkeypatch.setattr(Served, "answer", lambda self, batch: sizes.append(len(batch)) or answer(self, batch))
    responses = respond_to_all(predictor, [json.dumps(query).encode() for query in queries])
    assert [body for _, body in responses] == expected
    assert sizes == [len(queries)]


def test_single_queries_that_wait_for_a_thread_share_a_call_too(run, monkeypatch):
    predictor, sizes, answer = run.predictor(), [], Served.answer
    queries = [query | {"progress_m": 100 * (number - 1)} for number, query in enumerate(run.queries)]
    expected = about(predictor.predict_batch(queries))
    monkeypatch.setattr(Served, "answer", lambda self, batch: sizes.append(len(batch)) or answer(self, batch))
    assert [
        body for _, body in respond_to_all(predictor, [json.dumps(query).encode() for query in queries])
    ] == expected
    assert sizes == [len(queries)]


def test_a_large_batch_lets_other_work_in_and_still_sees_one_version(run):
    first, second = run.of_kind("base")[-2:]
    predictor, order = run.predictor([first]), []

    async def swap():
        predictor.apply([second])
        order.append("swap")

    async def ask(handler):
        *_, body = await handler(json.dumps(run.queries * 50).encode())
        order.append({answer["model_version"] for answer in json.loads(body)})

    async def both():
        await asyncio.gather(ask(make_app(predictor).handlers["POST", "/v1/eta"]), swap())

    asyncio.run(both())
    assert order == ["swap", {first.version}]


def test_a_route_given_as_a_shape_is_answered_alone_and_in_a_batch(run, port):
    predictor = run.predictor()
    line = shapely.from_wkb(predictor.served().snapshot.network.links["geometry"][-1])
    query = {"geojson": json.loads(shapely.to_geojson(line)), "depart": run.queries[0]["depart"]}
    expected = about([predictor.predict(query), predictor.predict(run.queries[0])])
    assert call(port, "/v1/eta", query) == (200, expected[0])
    assert call(port, "/v1/eta", [query, run.queries[0]]) == (200, expected)


def test_without_a_model_the_server_is_alive_but_not_ready():
    with running(make_app(Predictor())) as port:
        assert [call(port, path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
        assert call(port, "/v1/eta", {"links": [1]})[0] == 503
        assert "dseta_ready 0.0" in call(port, "/metrics")[1]


def test_generated_bad_requests_get_no_5xx_and_no_answer_that_is_not_finite(run):
    rng, bodies = random.Random(0), [b"", b"[" * 100_000, b'{"a":' * 100_000, b'["\xff"]', b'[{"rain_mm": 1e999}]']
    odd = [
        None,
        True,
        "",
        "\0",
        "\ud800",
        "é" * 300,
        0,
        -1,
        2**64,
        1e308,
        math.nan,
        [],
        [[1]],
        [None],
        {},
        "2099-01-01",
    ]
    fields = ["links", "depart", "driver_id", "weather", "rain_mm", "start_offset_m", "end_offset_m"]
    for _ in range(2000):
        query = rng.choice(run.queries) | {name: rng.choice(odd) for name in rng.sample(fields, rng.randrange(3))}
        body = bytearray(json.dumps(query if rng.random() < 0.98 else [query, rng.choice(odd)]).encode())
        if rng.random() < 0.3:
            body[rng.randrange(len(body))] = rng.randrange(256)
        bodies.append(bytes(body))
    responses = respond_to_all(run.predictor(), bodies)
    assert {status for status, _ in responses} == {200, 400, 422}
    for _, body in responses:
        for answer in body if isinstance(body, list) else [body]:
            assert "error" in answer or 0 <= answer["p10_s"] <= answer["p90_s"] < math.inf


def test_the_openapi_document_describes_the_server(run, port):
    document, query = call(port, "/openapi.json")[1], run.queries[0]
    paths, schemas = document["paths"], document["components"]["schemas"]
    assert {(method.upper(), path) for path in paths for method in paths[path]} == set(make_app(Predictor()).handlers)

    def fits(value, schema):
        if "$ref" in schema:
            return fits(value, schemas[schema["$ref"].rpartition("/")[2]])
        if options := schema.get("oneOf") or schema.get("anyOf"):
            return sum(fits(value, option) for option in options) == 1
        if type(value) is not {"object": dict, "array": list, "string": str, "number": float}.get(
            schema["type"], type(None)
        ):
            return False
        if fields := schema.get("properties"):
            return set(schema["required"]) <= set(value) <= set(fields) and all(
                fits(value[name], fields[name]) for name in value
            )
        return "items" not in schema or all(fits(item, schema["items"]) for item in value)

    for path, body, expected in [
        ("/healthz", None, 200),
        ("/readyz", None, 200),
        ("/v1/eta", query, 200),
        ("/v1/eta", [query, *[{}] * (MAX_BATCH - 1)], 200),
        ("/v1/eta", b"{", 400),
        ("/v1/eta", [{}] * (MAX_BATCH + 1), 413),
        ("/v1/eta", {"links": "1" * MAX_QUERY_BYTES}, 413),
        ("/v1/eta", [{"links": "1" * MAX_QUERY_BYTES}], 413),
        ("/v1/eta", {}, 422),
        ("/v1/eta", {"position": CENTRE, "destination": CENTRE, "stops": [{"at": CENTRE}], "explain": True}, 200),
        ("/v1/matrix", {"origins": [CENTRE, [0, 0]], "destinations": [CENTRE]}, 200),
    ]:
        status, answer = call(port, path, body)
        (operation,) = paths[path].values()
        assert status == expected
        assert fits(answer, operation["responses"][str(status)]["content"]["application/json"]["schema"])

    for name, optional in schemas["Query"]["properties"].items():
        rule, _null = optional["anyOf"]
        beyond = rule["maximum"] + 1 if "maximum" in rule else "x" * (rule.get("maxLength", 0) + 1)
        beyond = query["links"][:1] * (rule["maxItems"] + 1) if name == "links" else beyond
        rest = {} if name in ROUTE_FORMS[1:] else query
        if name in (*ENDS, *POINTS):
            rest = dict.fromkeys(ENDS, CENTRE)
        assert call(port, "/v1/eta", {**rest, name: beyond})[1]["error"]["field"] == name


def test_a_large_matrix_holds_up_neither_a_query_nor_a_small_matrix(run, port, monkeypatch):
    point, small = list(CENTRE), Served.matrix
    began, done = threading.Event(), threading.Event()

    def matrix(served, request):
        if len(request["origins"]) > 1:
            began.set()
            done.wait(60)
        return small(served, request)

    monkeypatch.setattr(Served, "matrix", matrix)
    request = {"origins": [point], "destinations": [[point[0] + 0.003, point[1]]], "depart": run.queries[0]["depart"]}
    with ThreadPoolExecutor() as threads:
        large = threads.submit(call, port, "/v1/matrix", request | {"origins": [point] * (SMALL_CELLS + 1)})
        began.wait(60)
        status, one = call(port, "/v1/matrix", request)
        assert call(port, "/v1/eta", run.queries[0] | {"quantiles": [0.5]})[0] == status == 200
        assert call(port, "/v1/matrix", request | {"origins": [point] * 501, "destinations": [point] * 500})[0] == 422
        assert not large.done()
        done.set()
    assert large.result()[1]["eta_s"] == [pytest.approx(one["eta_s"][0], rel=1e-4)] * (SMALL_CELLS + 1)
    assert [call(port, "/v1/matrix", body)[0] for body in (b"{", [], {"origins": [point]})] == [400, 422, 422]
