"""The routes that every server has: ETAs, health, metrics and the OpenAPI document."""

import asyncio
from collections.abc import Awaitable, Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec
import orjson
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from dseta.model_core.errors import QueryError
from dseta.model_core.validation.journeys import JOURNEY, sides_of
from dseta.model_core.validation.json_lists import count_items
from dseta.model_core.validation.raw import NOT_AN_OBJECT
from dseta.serving.answers import Answer, Readiness, Refusal
from dseta.serving.http import Handlers, Response, error_response, json_response
from dseta.serving.lanes import Lane
from dseta.serving.metrics import ModelMetrics
from dseta.serving.openapi import openapi_document
from dseta.serving.predictor import Predictor

MAX_BATCH = 10_000
MAX_QUERY_BYTES = 2**20
# The most of a batch that is answered in one iteration of the event loop.
SLICE_BYTES, SLICE_QUERIES = 2**17, 256
SMALL_CELLS = 1000  # of a matrix
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_NOT_READY = error_response(503, "no model has arrived yet")


def eta_handlers(predictor: Predictor, registry: CollectorRegistry) -> Handlers:
    """`registry` gains the metrics of the model and of the process."""
    registry.register(ModelMetrics(predictor))
    ProcessCollector(registry=registry)

    async def health(_: bytes) -> Response:
        return json_response({"status": "ok"})

    async def readiness(_: bytes) -> Response:
        if not predictor.ready:
            return _NOT_READY
        return json_response(
            Readiness(
                model_version=predictor.version,
                model_age_s=predictor.model_age_s,
                traffic_age_s=predictor.traffic_age_s,
            )
        )

    async def metrics(_: bytes) -> Response:
        return 200, CONTENT_TYPE_LATEST, generate_latest(registry)

    async def document(_: bytes) -> Response:
        features = predictor.served().snapshot.release.model.features if predictor.ready else ()
        return json_response(openapi_document(MAX_BATCH, features))

    return {
        ("POST", "/v1/eta"): _Etas(predictor).respond,
        ("POST", "/v1/matrix"): _Matrices(predictor).respond,
        ("GET", "/healthz"): health,
        ("GET", "/readyz"): readiness,
        ("GET", "/metrics"): metrics,
        ("GET", "/openapi.json"): document,
    }


class _Etas:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._lanes = Lane(predictor), Lane(predictor, "dseta-search"), Lane(predictor, "dseta-tour")

    def respond(self, body: bytes) -> Awaitable[Response]:
        """Not a coroutine, which spares a single query the cost of a task."""
        if not self._predictor.ready:
            return _at_once(_NOT_READY)
        if body.lstrip().startswith(b"["):
            return self._respond_to_batch(body)
        if len(body) > MAX_QUERY_BYTES:
            return _at_once(error_response(413, f"the query is over the limit of {MAX_QUERY_BYTES} bytes"))
        try:
            query = orjson.loads(body)
        except orjson.JSONDecodeError as error:
            return _at_once(_not_json(error))
        return self._lanes[_effort(query)].respond(query)

    async def _respond_to_batch(self, body: bytes) -> Response:
        try:
            return await self._answer_batch(body)
        except (orjson.JSONDecodeError, msgspec.DecodeError, RecursionError) as error:
            return _not_json(error)

    async def _answer_batch(self, body: bytes) -> Response:
        # Splitting makes an object of each item, and a body can hold millions.
        if len(body) > 2 * MAX_BATCH and (count := count_items(body)) > MAX_BATCH:
            return error_response(413, f"{count} queries are over the limit of {MAX_BATCH}")
        queries = _split_array(body)
        if max(map(len, queries), default=0) > MAX_QUERY_BYTES:
            return error_response(413, f"a query is over the limit of {MAX_QUERY_BYTES} bytes")
        served = self._predictor.served()
        answers: list[Answer | Refusal] = []
        for part in _slices(queries):
            if answers:
                await asyncio.sleep(0)  # let other requests in
            parsed = [orjson.loads(memoryview(query)) for query in part]
            answers += await self._lanes[max(map(_effort, parsed))].answer_batch(served, parsed)
        return json_response(answers)


class _Matrices:
    """Off the loop, and the large ones one at a time in a thread of their own, so that they hold up nothing else."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._small, self._large = (ThreadPoolExecutor(1, f"dseta-matrix-{size}") for size in ("small", "large"))

    async def respond(self, body: bytes) -> Response:
        if not self._predictor.ready:
            return _NOT_READY
        if len(body) > MAX_QUERY_BYTES:
            return error_response(413, f"the request is over the limit of {MAX_QUERY_BYTES} bytes")
        served = self._predictor.served()
        try:
            if not isinstance(request := orjson.loads(body), dict):
                raise QueryError("", NOT_AN_OBJECT)
            sides = sides_of(request, served.snapshot.release.model.features)
            threads = self._small if len(sides.origins) * len(sides.destinations) <= SMALL_CELLS else self._large
            return json_response(await asyncio.get_running_loop().run_in_executor(threads, served.matrix, request))
        except orjson.JSONDecodeError as error:
            return _not_json(error)
        except QueryError as error:
            return error_response(422, error.reason, error.field)


async def _at_once(response: Response) -> Response:
    return response


def _not_json(error: Exception) -> Response:
    return error_response(400, f"the body is not JSON: {error}")


def _effort(query: object) -> int:
    """0 for a route; 1 if it takes matching, a search or several calls of the model; 2 for a search for each leg."""
    if not isinstance(query, dict) or (query.get("links") and JOURNEY.isdisjoint(query)):
        return 0
    return 2 if query.get("stops") else 1


def _slices(queries: list[msgspec.Raw]) -> Iterator[list[msgspec.Raw]]:
    start = size = 0
    for stop, query in enumerate(queries, 1):
        size += len(query)
        if size >= SLICE_BYTES or stop - start == SLICE_QUERIES or stop == len(queries):
            yield queries[start:stop]
            start, size = stop, 0
