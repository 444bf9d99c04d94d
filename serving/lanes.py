"""A call to the model costs much more than a query in it, so single queries that wait together share one."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from dseta.serving.answers import Answer, Refusal
from dseta.serving.http import Response, json_response
from dseta.serving.predictor import Predictor, Served

Answers = list[Answer | Refusal]
Waiters = dict[asyncio.Future[Response], Any]  # the query that each is for


class Lane:
    """Answers on the event loop; or in a thread of that name, for queries that would hold the loop up."""

    def __init__(self, predictor: Predictor, thread: str | None = None) -> None:
        self._predictor, self._thread = predictor, ThreadPoolExecutor(1, thread) if thread else None
        self._waiting: Waiters = {}
        self._busy = False

    async def answer_batch(self, served: Served, queries: list[Any]) -> Answers:
        if self._thread is None:
            return served.answer(queries)
        return await asyncio.get_running_loop().run_in_executor(self._thread, served.answer, queries)

    def respond(self, query: Any) -> asyncio.Future[Response]:
        loop = asyncio.get_running_loop()
        if not self._busy:
            self._busy = True
            loop.call_soon(self._answer_waiting)
        self._waiting[waiter := loop.create_future()] = query
        return waiter

    def _answer_waiting(self) -> None:
        waiters, self._waiting = self._waiting, {}
        if self._thread is None:
            self._settle(waiters, partial(self._answers, waiters))
        else:
            call = asyncio.get_running_loop().run_in_executor(self._thread, self._answers, waiters)
            call.add_done_callback(lambda _: self._settle(waiters, call.result))

    def _answers(self, waiters: Waiters) -> Answers:
        return self._predictor.served().answer(list(waiters.values()))

    def _settle(self, waiters: Waiters, answers: Callable[[], Answers]) -> None:
        try:
            for waiter, answer in zip(waiters, answers(), strict=True):
                if not waiter.done():
                    waiter.set_result(json_response(answer, 422 if "error" in answer else 200))
        except Exception as error:
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(error)
        self._busy = bool(self._waiting)
        if self._busy:
            self._answer_waiting()
