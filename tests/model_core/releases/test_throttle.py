from types import SimpleNamespace

import pytest

from dseta.model_core.releases.throttle import PATIENCE_S, Throttle


@pytest.mark.parametrize(
    ("rest", "turn_s", "stops", "rested_s"),
    [(0, 0.001, [4, 8, 10], []), (6, 0.001, [4, 8, 10], [0.006] * 2), (6, 2, [4, 10], [PATIENCE_S - 2])],
)
def test_turns_cover_every_link_and_rest_only_until_the_deadline(monkeypatch, rest, turn_s, stops, rested_s):
    turns, rests = [], []
    clock = SimpleNamespace(monotonic=lambda: len(turns) * turn_s + sum(rests), sleep=rests.append)
    monkeypatch.setattr(throttle, "time", clock)
    for turn in Throttle(4, rest).turns(10):
        turns.append(turn)
    assert turns == list(zip([0, *stops], stops, strict=False))
    assert rests == pytest.approx(rested_s)
