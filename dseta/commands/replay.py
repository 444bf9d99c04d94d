"""`dseta replay`"""

import math
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from dseta import options
from dseta.model_core.errors import InputError


def replay(
    trips: options.OptionalTrips = None,
    traffic: options.TrafficFile = None,
    recording: options.RecordingFile = None,
    brokers: options.Brokers = None,
    city: options.City = None,
    until: Annotated[str | None, typer.Option(help="Send only what was known by this date or time.")] = None,
    speed: Annotated[float | None, typer.Option(help="Times as fast as it happened; by default, flat out.")] = None,
    timezone: options.Timezone = None,
    config: options.Config = None,
) -> None:
    """Feed files or a recording to a city's topics in time order."""
    from dseta.settings import load_settings
    from dseta.streams.files.feeds import file_feeds
    from dseta.streams.recordings import replay as replaying
    from dseta.streams.recordings.archive import Archive, feeds_of

    settings = load_settings(config, brokers=brokers, city=city, timezone=timezone)
    cluster = settings.cluster
    if speed is not None and not speed > 0:
        raise InputError("--speed must be above 0")
    if recording and not trips and not traffic:
        with Archive.opened(recording) as archive:
            zone, feeds = archive.checked_zone(), feeds_of(archive.messages)
    elif trips and not recording:
        zone = settings.timezone or ZoneInfo("UTC")
        feeds = file_feeds(trips, traffic, zone, settings.layout, settings.stream.traffic_lag_s)
    else:
        raise InputError("give either --trips, with --traffic if there is any, or --recording")

    end = options.time_of(until, zone, "--until") if until else math.inf
    with options.progress_bars() as progress:
        sent = replaying.replay(cluster, feeds, progress, end, speed or math.inf)
    for kind, count in sent.items():
        typer.echo(f"{count} messages sent to {cluster.topic(kind)}")
