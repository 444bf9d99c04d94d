"""report.html: one page that needs no network and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from dseta.report import charts, error_map, wording
from dseta.report.drawing import COLOURS, OURS, data_url, style
from dseta.report.result import Result
from dseta.report.scores import Metrics


def render_page(result: Result, metrics: Metrics) -> str:
    templates = Environment(
        loader=PackageLoader("dseta.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(
        metrics,
        images=_draw(result, metrics) if len(result.trips) else {},
        words=wording,
        question=wording.scored_on(metrics),
        colours=COLOURS,
        ours=OURS,
        max_map_links=error_map.MAX_LINKS,
    )


def _draw(result: Result, metrics: Metrics) -> dict[str, str | None]:
    with style():
        roads = error_map.error_map(result)
        return {
            "over_time": data_url(charts.error_over_time(result)),
            "by_hour": data_url(charts.error_by_hour(metrics)),
            "calibration": data_url(charts.calibration(result)),
            "map": data_url(roads, "png") if roads else None,
        }
