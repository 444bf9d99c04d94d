import numpy as np
import pytest

from dseta.model_core.accuracy.calibration import Calibration
from dseta.model_core.events.records import Question


@pytest.mark.parametrize("trips_an_hour", [10, 5000])
def test_each_tail_settles_at_a_tenth_whatever_the_model_thinks(trips_an_hour):
    random, calibration = np.random.default_rng(0), Calibration()

    def hour(trips):
        question = np.full(trips, Question.POINTS, np.int8)
        answers = calibration.seconds(np.tile(np.log([np.exp(6), 0.5, 0.1]), (trips, 1)), question)
        return question, np.zeros(trips, int), np.exp(random.normal(6, 0.2, trips)), answers

    for _ in range(max(6000 // trips_an_hour, 30)):
        calibration = calibration.after(*hour(trips_an_hour))
    *_, actual, answers = hour(50_000)
    _, p10, p90 = answers.T
    assert [(actual < p10).mean(), (actual > p90).mean()] == pytest.approx([0.1, 0.1], abs=0.02)
    assert calibration.factors[:2] == calibration.factors[4:] == (1, 1)  # those of the other questions


def test_an_answer_is_positive_and_ordered_whatever_the_output():
    output = np.array([[-50, 0, 0], [9, 1e9, 1e9]], np.float32)
    eta, p10, p90 = Calibration.of((5, 5)).seconds(output, np.zeros(2, np.int8)).T
    assert ((p10 > 0) & (p10 <= eta) & (eta <= p90) & np.isfinite(p90)).all()
