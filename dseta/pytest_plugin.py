"""The `dseta_replay` fixture. pytest loads this module for every run, so it imports dseta only when it is used."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from dseta.testing import Replay


@pytest.fixture
def dseta_replay(request: pytest.FixtureRequest) -> Iterator[Callable[..., Replay]]:
    """Opens a recording, by its path from the test's folder, as a `dseta.testing.Replay` that lasts for the test."""
    from dseta.testing import Replay

    with ExitStack() as opened:

        def replay(recording: str | os.PathLike[str], **learning: Any) -> Replay:
            return opened.enter_context(Replay(request.path.parent / recording, **learning))

        yield replay
