from types import SimpleNamespace

import pytest

from dseta.model_core.releases import throttle
from dseta.model_core.releases.throttle import MAX_THROTTLED_S, Throttle


@pytest.mark.parametrize(
    ("sleep_ratio", "chunk_s", "stops", "slept_s"),
    [(0, 0.001, [4, 8, 10], []), (6, 0.001, [4, 8, 10], [0.006] * 2), (6, 2, [4, 10], [MAX_THROTTLED_S - 2])],
)
def test_chunks_cover_every_link_and_sleep_only_until_the_deadline(monkeypatch, sleep_ratio, chunk_s, stops, slept_s):
    chunks, sleeps = [], []
    clock = SimpleNamespace(monotonic=lambda: len(chunks) * chunk_s + sum(sleeps), sleep=sleeps.append)
    monkeypatch.setattr(throttle, "time", clock)
    for chunk in Throttle(4, sleep_ratio).chunks(10):
        chunks.append(chunk)
    assert chunks == list(zip([0, *stops], stops, strict=False))
    assert sleeps == pytest.approx(slept_s)
