"""`dseta replay`"""

import math
import re
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from dseta.options import Brokers, City, Config, Timezone, TrafficFile, TripsFile, progress_bars

app = typer.Typer()


@app.command()
def replay(
    trips: TripsFile,
    traffic: TrafficFile = None,
    brokers: Brokers = None,
    city: City = None,
    until: Annotated[str | None, typer.Option(help="Send only what was known by this date or time.")] = None,
    speed: Annotated[float | None, typer.Option(help="Times as fast as it happened; by default, flat out.")] = None,
    timezone: Timezone = None,
    config: Config = None,
) -> None:
    """Feed files to a city's topics in time order."""
    from dseta.settings import load_settings
    from model_core.errors import InputError
    from model_core.validation.times import seconds_of
    from serving.kafka import Cluster
    from streams import replay as replaying
    from streams.batches import Kind
    from streams.feeds import Feed, traffic_messages, trip_messages

    settings = load_settings(config, brokers=brokers, city=city, timezone=timezone)
    if not settings.brokers:
        raise InputError("give the Kafka brokers with --brokers HOST:PORT")
    if speed is not None and not speed > 0:
        raise InputError("--speed must be above 0")
    zone = settings.timezone or ZoneInfo("UTC")
    try:
        end = seconds_of(re.sub(r"^\d{4}-\d\d-\d\d$", r"\g<0>T00:00", until), zone) if until else math.inf
    except InputError as error:
        raise InputError(f"--until {error}") from None

    feeds: dict[Kind, Feed] = {"trips": trip_messages(trips, zone, settings.layout)}
    if traffic:
        feeds["traffic"] = traffic_messages(traffic, zone, settings.layout, settings.stream.traffic_lag_s)
    cluster = Cluster(settings.brokers, settings.city, settings.kafka)
    with progress_bars() as progress:
        sent = replaying.replay(cluster, feeds, progress, end, speed or math.inf)
    for kind, count in sent.items():
        typer.echo(f"{count} messages sent to {cluster.topic(kind)}")
