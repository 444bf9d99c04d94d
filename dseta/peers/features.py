"""What the peers are told about each trip. All of it was known at the trip's departure."""

import numpy as np
import polars as pl

from dseta.model_core.arrays import Array, Floats, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.events.calendar import DAY_S, DAY_SLOTS, HOLIDAY, HOUR_S, Calendar
from dseta.model_core.events.fields import features_among
from dseta.model_core.events.records import Routes
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.places import cells
from dseta.model_core.roads.route_shape import TURNS, Measure, shape_of

CHUNK_TRIPS = 50_000
PLACE_M = 250
CATEGORIES = ("vehicle_type", "weather")


def categories(table: pl.DataFrame) -> list[str]:
    return [*CATEGORIES, *(field.name for field in features_among(table.columns) if field.kind == "label")]


def slowdown(trips: pl.DataFrame) -> Floats:
    """What the peers learn: the logarithm of a trip's duration over its link-time sum."""
    return (trips["duration_s"] / trips["link_sum_s"]).cast(pl.Float64).log().to_numpy(writable=True)


def features(trips: pl.DataFrame, network: Network, calendar: Calendar) -> pl.DataFrame:
    """A row per trip, with NaN for what is not known."""
    table = known_at_departure(trips, network, calendar)
    return table.hstack(_recent_errors(trips, table).cast(pl.Float32))


def known_at_departure(trips: pl.DataFrame, network: Network, calendar: Calendar) -> pl.DataFrame:
    """The features that need no other trip."""
    routes = pl.concat([_of_routes(part, network) for part in trips.iter_slices(CHUNK_TRIPS)])
    kind, slot = np.divmod(calendar.week_slots(trips["depart"].to_numpy(writable=True)), DAY_SLOTS)
    context = trips.select(
        "live_share",
        "rain_mm",
        "visibility_km",
        "start_offset_m",
        "end_offset_m",
        *(_codes(trips, name) for name in CATEGORIES),
        *(_codes(trips, f.name) if f.kind == "label" else f.name for f in features_among(trips.columns)),
        link_sum=pl.col("link_sum_s").log(),
        live_slowdown=(pl.col("link_sum_s") / pl.col("profile_s")).log(),
        slot=slot,
        weekday=np.where(kind == HOLIDAY, 6, kind),
        holiday=kind == HOLIDAY,
    )
    return routes.hstack(context).cast(pl.Float32).fill_null(np.nan)


def _codes(trips: pl.DataFrame, name: str) -> pl.Series:
    """Labels numbered in order of first departure, so that later trips change no earlier number."""
    labels = trips["depart", "trip_id", name].sort("depart", "trip_id")[name].drop_nulls().unique(maintain_order=True)
    return trips[name].cast(pl.Enum(labels)).to_physical().cast(pl.Int64)


def _of_routes(trips: pl.DataFrame, network: Network) -> pl.DataFrame:
    routes = Routes.of(trips)
    links, first, last = routes.links, routes.offsets[:-1], routes.offsets[1:] - 1
    shape, link_sum_s = shape_of(routes, network), trips["link_sum_s"].to_numpy()
    metres, length_m = shape.share * network.length_m[links], shape.measures[:, Measure.LENGTH_M] + 1
    limit_kmh = network.free_speed_kmh[links]

    def along(values: Array) -> Floats:
        return np.asarray(np.add.reduceat(metres * values, first) / length_m)

    places = {"origin": links[first], "middle": links[(first + last) // 2], "destination": links[last]}
    return pl.DataFrame(
        {
            **{f"shape_{i}": column for i, column in enumerate(shape.measures.T)},
            **{f"{name}_{axis}": network.ends[at, 0, i] for name, at in places.items() for i, axis in enumerate("xy")},
            **{f"{name}_limit": network.free_speed_kmh[at] for name, at in places.items()},
            **{f"{name}_class": network.road_class[at] for name, at in places.items()},
            **{f"{name}_length": network.length_m[at] for name, at in places.items()},
            **dict(
                zip(("east", "north"), (network.ends[links[last], 3] - network.ends[links[first], 0]).T, strict=True)
            ),
            "lanes": along(np.nan_to_num(network.links["lanes"].to_numpy()[links], nan=1)),
            "links": last - first + 1,
            "speed": length_m / link_sum_s,
            "directness": shape.measures[:, Measure.CROW_M] / length_m,
            "doubling_back": 1 - shape.measures[:, Measure.CROW_M] / (shape.measures[:, Measure.REACH_M] + 1),
            "crow_speed": shape.measures[:, Measure.CROW_M] / link_sum_s,
            "turning": shape.measures[:, 1:TURNS].sum(axis=1) / length_m,
            "congestion": link_sum_s / (length_m * along(3.6 / limit_kmh) + 1),
            "fast_share": along(limit_kmh > 60),
            "slow_share": along(limit_kmh <= 30),
        }
    )


def _recent_errors(trips: pl.DataFrame, routes: pl.DataFrame) -> pl.DataFrame:
    """The slowdown of the trips that had arrived: in the city, around each end, and with the same driver."""
    city, driver = np.zeros(len(trips), np.int64), _codes(trips, "driver_id").fill_null(-1).to_numpy(writable=True)
    origin, destination = (
        cells(routes[f"{end}_x", f"{end}_y"].to_numpy(), PLACE_M).astype(np.int64) for end in ("origin", "destination")
    )
    memories = {
        "city_now": (city, HOUR_S / 4),
        "city_today": (city, 2 * HOUR_S),
        "origin_usually": (origin, 30 * DAY_S),
        "destination_usually": (destination, 30 * DAY_S),
        "driver_today": (driver, 3 * HOUR_S),
        "driver_usually": (driver, 14 * DAY_S),
    }
    times = pl.concat([trips["time"], trips["depart"]]).to_numpy(writable=True)
    order, errors = np.argsort(times, kind="stable"), np.clip(slowdown(trips), -0.6, 0.6)
    return pl.DataFrame(
        {name: _fading_mean(errors, groups, times / fade_s, order) for name, (groups, fade_s) in memories.items()}
    )


@kernel
def _fading_mean(values: Floats, groups: Ints, times: Floats, order: Ints) -> Floats:
    """For each trip, over the trips of its group known at its departure; shrunk towards 0. Group -1 is none.

    `times` holds every arrival and then every departure, in units of the memory's length; `order` sorts it.
    """
    means, count = np.zeros(len(values)), groups.max() + 1
    sums, weights, updated = np.zeros(count), np.zeros(count), np.full(count, -np.inf)
    for event in order:
        trip = event % len(values)
        group = groups[trip]
        if group < 0:
            continue
        kept = np.exp(updated[group] - times[event])
        if event < len(values):
            sums[group], weights[group] = kept * sums[group] + values[trip], kept * weights[group] + 1
            updated[group] = times[event]
        else:
            means[trip] = kept * sums[group] / (kept * weights[group] + 4)
    return means
