"""The same model's plain forward pass, validation included, behind FastAPI with a process on each core.

python -m benchmarks.http_peers PORT, with a model file at the path in $MODEL
"""

import gc
import os
import socket
import sys
from multiprocessing import get_context
from pathlib import Path

import orjson
import uvicorn
from fastapi import FastAPI, Request, Response

from benchmarks.forward_pass import forward
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.validation.queries import parse_queries

QUICK_UVICORN = {"loop": "uvloop", "http": "httptools", "access_log": False, "log_level": "error"}
QUICK_UVICORN |= {"proxy_headers": False, "server_header": False, "timeout_keep_alive": 75}


def answer(snapshot, query):
    routes, errors = parse_queries([query], snapshot.network, snapshot.zone, snapshot.clock)
    if errors:
        return {"error": {"field": errors[0].field, "reason": errors[0].reason}}
    times = forward(snapshot, routes)[0].tolist()
    return dict(zip(("eta_s", "p10_s", "p90_s"), times, strict=True), model_version=snapshot.version)


def fastapi_app():
    app, snapshot = FastAPI(), Snapshot.load(Path(os.environ["MODEL"]))
    answer(snapshot, {"links": [snapshot.network.links["link_id"][-1]]})
    gc.freeze()

    @app.post("/v1/eta")
    async def eta(request: Request):  # no thread pool, and no second validation by pydantic
        body = answer(snapshot, orjson.loads(await request.body()))
        return Response(orjson.dumps(body), 422 if "error" in body else 200, media_type="application/json")

    return app


def serve(port):
    """On a socket of its own: from one that they share, a single process would take nearly every connection."""
    app = fastapi_app()
    with socket.create_server(("127.0.0.1", port), backlog=4096, reuse_port=True) as listening:
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        uvicorn.Server(uvicorn.Config(app, **QUICK_UVICORN)).run([listening])


if __name__ == "__main__":
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # for the processes that it starts
    for _ in range(os.process_cpu_count()):
        get_context("spawn").Process(target=serve, args=[int(sys.argv[1])]).start()
