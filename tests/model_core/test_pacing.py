from types import SimpleNamespace

import pytest

from model_core import pacing
from model_core.pacing import LONGEST_REST_S, Pace


@pytest.mark.parametrize(
    ("rest", "turn_s", "expected"), [(0, 0.001, []), (6, 0.001, [0.006] * 2), (6, 10, [LONGEST_REST_S] * 2)]
)
def test_turns_cover_every_link_with_bounded_rests_between(monkeypatch, rest, turn_s, expected):
    turns, rests = [], []
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: len(turns) * turn_s, sleep=rests.append))
    for turn in Pace(4, rest).turns(10):
        turns.append(turn)
    assert turns == [(0, 4), (4, 8), (8, 10)]
    assert rests == pytest.approx(expected)
