"""The learner as a process: a source, the agents, the loop, a sink and the HTTP server."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from dseta.serving.api import MAX_BATCH
from dseta.serving.http import App, Response, error_response, json_response
from dseta.serving.kafka import Cluster
from dseta.serving.openapi import openapi_document
from dseta.serving.pool import Pool
from dseta.serving.predictor import Predictor
from dseta.serving.server import serve
from dseta.serving.settings import HttpSettings
from dseta.streams.engine import Engine
from dseta.streams.messages.agents import Agents
from dseta.streams.messages.decoding import Decoder
from dseta.streams.service.http_source import PATHS, HttpSource
from dseta.streams.service.kafka_source import KafkaSource
from dseta.streams.service.learner import Learner
from dseta.streams.service.lease import Lease
from dseta.streams.service.metrics import LearnerMetrics
from dseta.streams.service.progress import Lag, Progress
from dseta.streams.service.sinks import KafkaSink, LocalSink
from dseta.streams.settings import StreamSettings
from dseta.streams.status.routes import DATA_PATHS, status_handlers
from dseta.streams.watermark import NEVER

log = logging.getLogger(__name__)


async def learn_from_kafka(
    engine: Engine, decoder: Decoder, cluster: Cluster, lease: Lease, stream: StreamSettings, http: HttpSettings
) -> None:
    learner = Learner(engine, decoder, KafkaSink(cluster).deliver, stream)
    agents = Agents(learner.store)
    source = KafkaSource(learner, agents, cluster)
    progress = Progress(learner, source.lag)
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)

    def fault() -> str | None:
        return source.fault() or learner.fault() or progress.fault()

    async def metrics(_: bytes) -> Response:
        return 200, CONTENT_TYPE_LATEST, generate_latest(registry)

    async def eta(_: bytes) -> Response:
        return error_response(404, "a learner with brokers answers no queries: ask a worker, started by `dseta serve`")

    own = App({("GET", "/metrics"): metrics, ("POST", "/v1/eta"): eta}, registry)
    app = _app(own, learner, cluster.city, http, fault, source.lag)
    await _run(learner, agents, serve(app, http), source.watch(), source.run(), lease.keep())


async def learn_from_http(
    engine: Engine,
    decoder: Decoder,
    city: str,
    stream: StreamSettings,
    http: HttpSettings,
    feeders: Sequence[Callable[[HttpSource], Coroutine[Any, Any, None]]] = (),
) -> None:
    """`feeders` run beside the server, and give it events as a client would."""
    predictor = Predictor()
    learner = Learner(engine, decoder, LocalSink(predictor, engine.store.path).deliver, stream)
    agents = Agents(learner.store)
    source = HttpSource(learner, agents)

    async def document(_: bytes) -> Response:
        return json_response(openapi_document(MAX_BATCH, decoder.features, PATHS))

    own = App(source.handlers() | {("GET", "/openapi.json"): document}, CollectorRegistry(), PATHS.values())
    app = _app(own, learner, city, http, learner.fault)
    with Pool(http, takes_events=True) as pool:
        predictor.share = pool.share
        await learner.empty_outbox()  # so that the first query has an answer
        await _run(learner, agents, pool.serve(app, predictor), source.run(), *(feeder(source) for feeder in feeders))


def _app(
    own: App, learner: Learner, city: str, http: HttpSettings, fault: Callable[[], str | None], lag: Lag | None = None
) -> App:
    """With what every learner has: its health, its metrics and its status page."""

    async def health(_: bytes) -> Response:
        return error_response(503, cause) if (cause := fault()) else json_response({"status": "ok"})

    def about() -> dict[str, object]:
        running, now = learner.training, learner.watermark.now
        return {
            "city": city,
            "fault": fault(),
            "lag": sum(lag().values()) if lag else None,
            "clock": now if now > NEVER else None,
            "training": {"stage": running.job.stage, "elapsed_s": running.elapsed_s} if running else None,
        }

    own.registry.register(LearnerMetrics(learner, fault, lag))
    status = status_handlers(learner.engine, learner.history, about, http)
    handlers = {**own.handlers, ("GET", "/healthz"): health, **status}
    return App(handlers, own.registry, [*own.event_paths, *(DATA_PATHS if http.token else ())])


async def _run(learner: Learner, agents: Agents, *parts: Coroutine[Any, Any, None]) -> None:
    """Until it is cancelled or anything fails. The parts stop first, so that what they took is stored and delivered."""
    learning = asyncio.create_task(learner.run())
    try:
        async with agents.running():
            tasks = [asyncio.create_task(part) for part in (*parts, agents.watch())]
            try:
                done, _ = await asyncio.wait([*tasks, learning], return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
    finally:
        learner.stop()
        await learning
        log.info("stopped")
