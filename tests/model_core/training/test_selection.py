import pytest

from dseta.model_core.models.weights import new_model
from dseta.model_core.releases.release import Estimator, Release
from dseta.model_core.settings import LearningSettings
from dseta.model_core.traffic.profile import Profile
from dseta.model_core.training import selection
from dseta.model_core.training.history import Segment
from dseta.model_core.training.rounds import outgrown


@pytest.mark.parametrize(("shift", "chosen"), [(0, "wide-deep"), (5, "link-sum"), (float("nan"), "link-sum")])
def test_the_usual_kind_stands_unless_it_is_clearly_beaten(context, shift, chosen):
    models = {kind: new_model(kind, context.network) for kind in ("wide-deep", "link-sum")}
    models["wide-deep"].output.bias[0] = shift
    choice = selection.choose(models, context.holdout(2000), context.calendar)
    assert choice.model.kind == chosen
    assert choice.reason.startswith(chosen)
    assert "held-out trips" in choice.reason


def test_dagrn_is_trained_only_while_trips_are_few():
    assert selection.kinds_to_try("auto", 2000)[0] == "dagrn"
    assert "dagrn" not in selection.kinds_to_try("auto", 6000)


@pytest.mark.parametrize(
    ("setting", "serving", "grown_on", "trips", "expected"),
    [
        ("auto", "link-sum", 0, 199, False),
        ("auto", "link-sum", 0, 200, True),
        ("auto", "link-sum", 90_000, 90_000, True),
        ("auto", "dagrn", 2000, 3999, False),
        ("auto", "dagrn", 2000, 4000, True),
        ("auto", "wide-deep", 60_000, 900_000, False),
        ("dagrn", "wide-deep", 60_000, 60_000, True),
        ("link-sum", "wide-deep", 2000, 2000, True),
        ("link-sum", "link-sum", 0, 2000, False),
    ],
)
def test_a_model_is_trained_anew_when_trips_double_or_another_kind_is_wanted(
    context, setting, serving, grown_on, trips, expected
):
    release = Release(
        "v", 0, (Estimator(Profile.blank(context.network), new_model(serving, context.network)),), grown_on
    )
    assert outgrown(release, [Segment(0, 0, trips)], LearningSettings(model=setting)) == expected
