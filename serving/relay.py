"""Calls between the event loops of a pool's parent and one of its children, in either direction."""

import asyncio
import pickle
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, Self

Functions = Mapping[str, Callable[..., Awaitable[object]]]


class Relay:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = count()
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()

    @classmethod
    async def over(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=end))

    def call(self, name: str, *arguments: object) -> asyncio.Future[Any]:
        """The result of the other side's function, or None if that side is gone."""
        result = asyncio.get_running_loop().create_future()
        if self._writer.is_closing():
            result.set_result(None)
        else:
            self._calls[number := next(self._numbers)] = result
            self._send(number, name, arguments)
        return result

    async def run(self, functions: Functions) -> None:
        """Takes the other side's calls and results until it is gone. Its calls must not raise."""
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    size = int.from_bytes(await self._reader.readexactly(8))
                    number, name, content = pickle.loads(await self._reader.readexactly(size))
                    if name:
                        self._answering.add(
                            task := asyncio.create_task(self._answer(number, functions[name](*content)))
                        )
                        task.add_done_callback(self._answering.discard)
                    else:
                        self._settle(number, content)
        finally:
            self._writer.close()
            for number in list(self._calls):
                self._settle(number, None)

    async def _answer(self, number: int, result: Awaitable[object]) -> None:
        self._send(number, None, await result)

    def _settle(self, number: int, result: object) -> None:
        if not (call := self._calls.pop(number)).cancelled():
            call.set_result(result)

    def _send(self, *message: object) -> None:
        if not self._writer.is_closing():
            content = pickle.dumps(message)
            self._writer.writelines([len(content).to_bytes(8), content])
