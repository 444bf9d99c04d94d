"""Events posted over HTTP, for a learner without brokers."""

import asyncio
import time
from dataclasses import asdict
from functools import partial

from dseta.model_core.events.layout import Kind
from dseta.serving.http import Handlers, Response, json_response
from dseta.streams.messages.agents import Agents
from dseta.streams.messages.batches import MessageBatch, partition_name
from dseta.streams.service.learner import STEP_EVERY_S, Learner

PATHS: dict[Kind, str] = {"trips": "/v1/trips", "traffic": "/v1/traffic"}
MAX_LISTED = 1000  # rejects in one answer


class HttpSource:
    """Each path is a partition, which is at its end while no request to it is in progress."""

    def __init__(self, learner: Learner, agents: Agents) -> None:
        self._learner, self._agents = learner, agents
        self._names = {kind: partition_name(path, 0) for kind, path in PATHS.items()}
        self._pending = dict.fromkeys(PATHS, 0)
        for name in self._names.values():
            learner.watermark.watch(name, time.time())

    def handlers(self) -> Handlers:
        return {("POST", path): partial(self.take, kind) for kind, path in PATHS.items()}

    async def take(self, kind: Kind, body: bytes) -> Response:
        self._pending[kind] += 1
        try:
            await self._learner.has_room.wait()
            receipt = await self._agents.submit(MessageBatch(kind, PATHS[kind], [body]))
        finally:
            self._pending[kind] -= 1
        rejects = [asdict(reject) for reject in receipt.rejects[:MAX_LISTED]]
        rejected = sum(reject.place.get("count", 1) for reject in receipt.rejects)
        answer = {"accepted": receipt.accepted, "rejected": rejected, "rejects": rejects}
        if kind == "trips":  # a repeated reading is found out only when its slot is due
            answer["duplicates"] = receipt.duplicates
        return json_response(answer, 422 if rejects and not receipt.accepted + receipt.duplicates else 200)

    async def run(self) -> None:
        while True:
            wall = time.time()
            await self._learner.tick({name: wall for kind, name in self._names.items() if not self._pending[kind]})
            await asyncio.sleep(STEP_EVERY_S)
