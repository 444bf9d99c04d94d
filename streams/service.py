"""The learner as a process: a source, the agents, the loop, a sink and the HTTP server."""

import asyncio
import logging
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from serving.api import eta_handlers
from serving.http import App, Response, error_response, json_response, serve
from serving.kafka import Cluster
from serving.predictor import Predictor
from serving.settings import HttpSettings
from streams.agents import Agents
from streams.decoding import Decoder
from streams.engine import Engine
from streams.http_source import PATHS, HttpSource
from streams.kafka_source import KafkaSource
from streams.learner import Learner
from streams.lease import Lease
from streams.metrics import LagMetrics, LearnerMetrics
from streams.settings import StreamSettings
from streams.sinks import KafkaSink, LocalSink

log = logging.getLogger(__name__)


async def learn_from_kafka(
    engine: Engine, decoder: Decoder, cluster: Cluster, lease: Lease, stream: StreamSettings, http: HttpSettings
) -> None:
    learner = Learner(engine, decoder, KafkaSink(cluster).deliver, stream)
    agents = Agents(learner.store)
    source = KafkaSource(learner, agents, cluster)
    registry = CollectorRegistry()
    registry.register(LearnerMetrics(learner))
    registry.register(LagMetrics(source))
    ProcessCollector(registry=registry)

    async def health(_: bytes) -> Response:
        return _health(source.fault() or learner.fault())

    async def metrics(_: bytes) -> Response:
        return 200, CONTENT_TYPE_LATEST, generate_latest(registry)

    app = App({("GET", "/healthz"): health, ("GET", "/metrics"): metrics}, registry)
    await _run(learner, agents, serve(app, http), source.watch(), source.run(), lease.keep())


async def learn_from_http(
    engine: Engine, decoder: Decoder, folder: Path, stream: StreamSettings, http: HttpSettings
) -> None:
    predictor = Predictor()
    learner = Learner(engine, decoder, LocalSink(predictor, folder).deliver, stream)
    agents = Agents(learner.store)
    source = HttpSource(learner, agents)
    registry = CollectorRegistry()
    registry.register(LearnerMetrics(learner))

    async def health(_: bytes) -> Response:
        return _health(learner.fault())

    await learner.empty_outbox()  # so that the first query has an answer
    handlers = eta_handlers(predictor, registry) | source.handlers() | {("GET", "/healthz"): health}
    await _run(learner, agents, serve(App(handlers, registry, PATHS.values()), http), source.run())


def _health(fault: str | None) -> Response:
    return error_response(503, fault) if fault else json_response({"status": "ok"})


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
