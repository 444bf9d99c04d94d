from dataclasses import replace

import polars as pl
import pytest

from dseta.model_core.events.messages import Alert, Verdict
from dseta.report.files import write_report
from tests.support.browser import browser_page

HOSTILE = '</title><script>document.title = "run"</script><img src="x.png"> $x^$ {{ 7 * 7 }}'


@pytest.fixture(scope="module")
def report(result, tmp_path_factory):
    """The open page, its metrics, and what the browser fetched or complained of."""
    time, variant = result.trips["depart"][100], result.others["frozen"]
    hostile = replace(
        result,
        title=HOSTILE,
        trips=result.trips.with_columns(vehicle_type=pl.lit(HOSTILE), question=(pl.row_index() >= 400).cast(pl.Int8)),
        ablations={HOSTILE: variant},
        failure_sweep={0.25: variant},
        verdicts=[
            Verdict(time, "initial", "v1", "wide-deep", 900, True, HOSTILE),
            Verdict(time, "hourly", "v2", "wide-deep", 20, False, HOSTILE),
        ],
        alerts=[Alert(time, "drift", HOSTILE)],
    )
    folder, noticed = tmp_path_factory.mktemp("report"), []
    metrics = write_report(hostile, folder)
    with browser_page() as page:
        page.on("request", lambda request: noticed.append(request.url.rpartition("/")[2]))
        page.on("console", lambda message: noticed.append(message.text))
        page.goto((folder / "report.html").as_uri())
        yield page, metrics, noticed


def test_the_page_draws_its_four_images_and_fetches_nothing(report):
    page, _, noticed = report
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 500)") == [True] * 4
    assert noticed == ["report.html"]


def test_the_page_shows_the_metrics_and_says_how_they_came_about(report):
    page, metrics, _ = report
    assert f"{metrics['overall']['mae_s']:.1f} s" in page.inner_text("#models .ours")
    assert page.locator("#models td.better").count() == 2
    assert "the planned route (400) and two points (2,000). No plan was logged for 400" in page.inner_text("#route")
    assert "25% fail" in page.inner_text("#failures")
    assert page.is_visible("text=Simulated data")


def test_hostile_text_stays_text(report):
    page, _, _ = report
    assert page.title().startswith(HOSTILE)
    assert page.locator("script").count() == 0
    for part, times in (("h1", 1), ("#slices", 1), ("#ablations", 1), ("#training", 3)):
        assert page.inner_text(part).count(HOSTILE) == times


def test_the_page_fits_a_phone(report):
    page, _, _ = report
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
