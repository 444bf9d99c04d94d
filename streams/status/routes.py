"""The page's files, and the data that it asks for."""

import asyncio
from collections.abc import Callable
from functools import partial
from importlib import resources
from ipaddress import ip_address

import orjson

from dseta.serving.http import JSON, Handlers, Response
from dseta.serving.settings import HttpSettings
from dseta.streams.engine import Engine
from dseta.streams.status.history import StatusHistory
from dseta.streams.status.road_map import delays_pct, drawn_links

DATA_PATHS = ("/v1/status", "/v1/map")  # they are POSTs so that the token, if there is one, guards them
_FILES = {
    "/": ("status.html", "text/html; charset=utf-8"),
    "/status.css": ("status.css", "text/css"),
    "/status.js": ("status.js", "text/javascript"),
}


def status_handlers(
    engine: Engine, history: StatusHistory, about: Callable[[], dict[str, object]], http: HttpSettings
) -> Handlers:
    """`about` gives the part of the status that only the service knows."""
    tell_rejects = http.token or _is_loopback(http.host)

    async def status(_: bytes) -> Response:
        snapshot = engine.snapshot()
        verdicts = sorted((verdict for _, verdict in engine.store.verdicts.items()), key=lambda verdict: -verdict.time)
        body = {
            **about(),
            **history.read(),
            "timezone": snapshot.zone.key,
            "closed": engine.now,
            "version": snapshot.version,
            "model": snapshot.release.model.kind,
            "traffic_at": snapshot.traffic_at,
            "counts": dict(engine.stats.counts),
            "rejected": sum(dict(engine.stats.rejects).values()),
            "error": engine.stats.error.means(),
            "verdicts": verdicts,
            "delays_pct": await asyncio.to_thread(delays_pct, snapshot),
        }
        return _json(body if tell_rejects else body | {"rejects": None})

    async def road_map(_: bytes) -> Response:
        _links, points = await asyncio.to_thread(drawn_links, engine.network)
        return _json({"points": points.ravel(), "links": int(engine.network.open.sum())})

    files = {("GET", path): partial(_file, *file) for path, file in _FILES.items()}
    return {**files, ("POST", DATA_PATHS[0]): status, ("POST", DATA_PATHS[1]): road_map}


async def _file(name: str, content_type: str, _: bytes) -> Response:
    return 200, content_type, resources.files("dseta.streams.status").joinpath(name).read_bytes()


def _json(body: object) -> Response:
    return 200, JSON, orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
