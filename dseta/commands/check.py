"""`dseta check`"""

from pathlib import Path
from typing import Annotated

import typer

from dseta.model_core.errors import InputError
from dseta.options import Brokers, City, Config, NetworkFile, Timezone, TrafficFile


def check(
    network: NetworkFile,
    trips: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="Completed trips.")] = None,
    traffic: TrafficFile = None,
    brokers: Brokers = None,
    city: City = None,
    timezone: Timezone = None,
    sample: Annotated[int, typer.Option(min=1, help="A file's first rows, or a topic's last messages.")] = 10_000,
    config: Config = None,
) -> None:
    """Try the rules on a sample of files or of the topics, and list the rejects by reason. Nothing is changed."""
    from dseta.settings import load_settings

    settings = load_settings(config, timezone=timezone, brokers=brokers, city=city)
    if (brokers and (trips or traffic)) or not (trips or traffic or settings.brokers):
        raise InputError("give either --trips and --traffic, or --brokers")
    zone, layout = settings.zone, settings.layout

    from dseta.streams.duplicates import without_conflicts
    from dseta.streams.files.readers import read_events, read_network
    from dseta.streams.messages.decoding import Decoder
    from dseta.streams.messages.dry_run import describe, is_sound, sample_topics

    links = read_network(network)
    if trips or traffic:
        events = read_events(links, zone, trips, traffic, layout=layout, rows=sample)
    else:
        events = sample_topics(settings.cluster, Decoder(links, zone, layout=layout), sample)
    events = without_conflicts(events, links)
    typer.echo("\n".join(describe(events, links, zone)))
    raise typer.Exit(0 if is_sound(events) else 1)
