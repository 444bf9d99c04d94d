"""Where in the city the error lies."""

import numpy as np
import polars as pl
import shapely
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.events.records import Routes
from dseta.report.drawing import ALARM, OURS
from dseta.report.result import Result

MAX_TRIPS = 200_000  # evenly sampled
MAX_LINKS = 20_000  # the busiest
PRIOR_TRIPS = 15  # a link starts with this many average trips, so that one bad trip does not paint it
HEAT = LinearSegmentedColormap.from_list("heat", ["#cdd9e5", "#f2c14e", ALARM, "#5c1030"])
BIAS = LinearSegmentedColormap.from_list("bias", [ALARM, "#dcdfe4", OURS])


def error_map(result: Result) -> Figure | None:
    """Each link coloured by the errors of the trips that drove it; None where no such link has a geometry."""
    trips = result.trips.gather_every(len(result.trips) // MAX_TRIPS + 1)
    routes, network = Routes.of(trips), result.network
    uses = np.bincount(routes.links, minlength=len(network)) * network.links["geometry"].is_not_null().to_numpy()
    links = np.argsort(uses, kind="stable")[-MAX_LINKS:]
    links = links[uses[links] > 0]
    if not len(links):
        return None

    def by_link(values: Floats) -> Floats:
        totals = np.bincount(routes.links, np.repeat(values, np.diff(routes.offsets)), len(network))
        return np.asarray((totals[links] + PRIOR_TRIPS * values.mean()) / (uses[links] + PRIOR_TRIPS))

    actual, error = trips.select("duration_s", error=pl.col("eta_s") - pl.col("duration_s")).to_numpy().T
    size, bias = 100 * by_link(abs(error)) / by_link(actual), 100 * by_link(error) / by_link(actual)
    reach = max(np.quantile(abs(bias), 0.98), 5)
    panels = (
        ("Size of the error, % of travel time", size, HEAT, Normalize(*np.quantile(size, [0.05, 0.98]))),
        ("Bias, % of travel time: red where ETAs are too short", bias, BIAS, Normalize(-reach, reach)),
    )

    lines, low, high = _lay_out(result, links, uses[links])
    widths = (0.45 + np.sqrt(uses[links] / uses.max())) * np.clip(90 / np.sqrt(len(links)), 0.9, 2.5)
    figure = Figure((11, 0.9 + 5.3 * np.clip((high - low)[1] / (high - low)[0], 0.5, 1.1)))
    for axes, (title, values, colours, norm) in zip(figure.subplots(1, 2), panels, strict=True):
        roads = LineCollection(lines, array=values, cmap=colours, norm=norm, linewidths=widths, capstyle="round")
        axes.add_collection(roads, autolim=False)
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal", title=title)
        axes.set_axis_off()
        figure.colorbar(roads, location="bottom", shrink=0.6, aspect=45, pad=0.02, extend="both").outline.set(lw=0)
    return figure


def _lay_out(result: Result, links: Ints, uses: Ints) -> tuple[list[Floats], Floats, Floats]:
    """Each link's line, and the corners of a view that holds nearly all the driving."""
    geometry = shapely.from_wkb(result.network.links["geometry"].gather(links).to_numpy())
    degrees, owners = shapely.get_coordinates(geometry, return_index=True)
    points, offsets = result.network.project(degrees), np.searchsorted(owners, np.arange(len(links) + 1))
    low, high = np.quantile(points, [0.001, 0.999], axis=0, weights=uses[owners], method="inverted_cdf")
    span = max((high - low).max(), 100)

    # The two directions of a street lie side by side.
    chords = points[offsets[1:] - 1] - points[offsets[:-1]]
    right = chords[:, ::-1] * [1, -1] / (np.hypot(*chords.T)[:, None] + 1e-6)
    points += right[owners] * span * 0.15 / np.sqrt(max(len(links), 600))
    return np.split(points, offsets[1:-1]), low - 0.03 * span, high + 0.03 * span
