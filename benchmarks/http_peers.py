"""The same model's plain forward pass, validation included, behind FastAPI and behind LitServe.

python -m benchmarks.http_peers fastapi|litserve PORT PROCESSES, with a model file at the path in $MODEL
"""

import gc
import os
import sys
from pathlib import Path

import litserve
import orjson
import torch
import uvicorn
from fastapi import FastAPI, Request, Response

from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.validation.queries import parse_queries

# The quickest of those tried: batches of up to 64 or 256, waits of 0 to 10 ms, and either queue.
BATCH, BATCH_WAIT_S, FAST_QUEUE = 256, 0.01, True
QUICK_UVICORN = {"loop": "uvloop", "http": "httptools", "access_log": False, "log_level": "error"}


def load_snapshot():
    torch.set_num_threads(1)
    snapshot = Snapshot.load(Path(os.environ["MODEL"]))
    forward(snapshot, [{"links": [snapshot.network.links["link_id"][-1]]}])
    gc.freeze()
    return snapshot


def forward(snapshot, queries):
    routes, errors = parse_queries(queries, snapshot.network, snapshot.zone, snapshot.clock)
    times = iter(snapshot.answer(snapshot.inputs(routes)).tolist() if len(routes) else [])
    return [
        {"error": {"field": errors[at].field, "reason": errors[at].reason}}
        if at in errors
        else dict(zip(("eta_s", "p10_s", "p90_s"), next(times), strict=True), model_version=snapshot.version)
        for at in range(len(queries))
    ]


def response_of(answer):
    return Response(orjson.dumps(answer), 422 if "error" in answer else 200, media_type="application/json")


def fastapi_app():
    app, snapshot = FastAPI(), load_snapshot()

    @app.post("/v1/eta")
    async def eta(request: Request):  # no thread pool, and no second validation by pydantic
        return response_of(forward(snapshot, [orjson.loads(await request.body())])[0])

    return app


class Batched(litserve.LitAPI):
    def setup(self, device):
        self.snapshot = load_snapshot()

    def batch(self, queries):
        return queries

    def predict(self, queries):
        return forward(self.snapshot, queries)

    def unbatch(self, answers):
        return answers

    def encode_response(self, answer):
        return response_of(answer)


def main():
    name, port, processes = sys.argv[1], *map(int, sys.argv[2:])
    where = {"host": "127.0.0.1", "port": port, **QUICK_UVICORN}
    if name == "fastapi":
        uvicorn.run("benchmarks.http_peers:fastapi_app", factory=True, workers=processes, **where)
    else:
        api = Batched(api_path="/v1/eta", max_batch_size=BATCH, batch_timeout=BATCH_WAIT_S)
        server = litserve.LitServer(api, accelerator="cpu", timeout=False, fast_queue=FAST_QUEUE)
        server.run(num_api_servers=processes, generate_client_file=False, **where)


if __name__ == "__main__":
    main()
