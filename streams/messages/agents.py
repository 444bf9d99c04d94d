"""The Faust agents, which turn batches of messages into stored events.

They read channels, which a source fills, and not topics: Faust's own consumer is some twenty times slower, and it
acknowledges messages that were never stored. Faust thus opens no connection and no port.
"""

import asyncio
import logging
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import faust

from dseta.model_core.events.layout import Kind
from dseta.streams.messages.batches import MessageBatch, Receipt


def faust_app() -> faust.App:
    """For the running event loop."""
    for library in ("faust", "mode"):
        logging.getLogger(library).setLevel(logging.WARNING)
    return faust.App("dseta", web_enabled=False, loop=asyncio.get_running_loop())


class Agents:
    """One for trips and one for traffic. Make it inside the event loop."""

    def __init__(self, take: Callable[[MessageBatch], Awaitable[Receipt]]) -> None:
        self._take, self._app = take, faust_app()
        self._channels: dict[Kind, Any] = {kind: self._app.channel(maxsize=1) for kind in ("trips", "traffic")}
        for kind, channel in self._channels.items():
            self._app.agent(channel, name=kind)(self._consume)
        self._errors: asyncio.Queue[Exception] = asyncio.Queue()

    async def _consume(self, stream: AsyncIterable[tuple[MessageBatch, asyncio.Future[Receipt]]]) -> None:
        async for batch, receipt in stream:
            try:
                receipt.set_result(await self._take(batch))
            except Exception as error:  # Faust would restart the agent and carry on without the batch
                receipt.set_exception(error)
                self._errors.put_nowait(error)

    async def watch(self) -> None:
        """Raises the first error of an agent."""
        raise await self._errors.get()

    async def submit(self, batch: MessageBatch) -> Receipt:
        """Returns once the batch is durable."""
        receipt: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        await self._channels[batch.kind].put((batch, receipt))
        return await asyncio.shield(receipt)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._app.finalize()
        self._app.flow_control.resume()  # as Faust's consumer would, once it had partitions
        await self._app.agents.start()
        try:
            yield
        finally:
            await self._app.agents.stop()
