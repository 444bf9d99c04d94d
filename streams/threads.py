"""Blocking calls from the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


class Serial:
    """Runs calls on one thread, in the order in which they are made. After one has failed, no other runs."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._error: Exception | None = None

    def call[Result](self, function: Callable[..., Result], *arguments: Any) -> asyncio.Future[Result]:
        """The call takes its place in the queue at once, and is made even if its caller is cancelled."""

        def attempt() -> Result:
            if self._error:
                raise self._error
            try:
                return function(*arguments)
            except Exception as error:
                self._error = error
                raise

        return asyncio.shield(asyncio.wrap_future(self._thread.submit(attempt)))

    def close(self) -> None:
        """Waits for the calls that were made."""
        self._thread.shutdown()
