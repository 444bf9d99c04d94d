"""`dseta run`"""

from pathlib import Path
from typing import Annotated

import typer

from dseta import options
from dseta.model_core.errors import InputError


def run(
    store: Annotated[Path, typer.Option(file_okay=False, help="The folder that keeps the learner's state.")],
    network: options.OptionalNetwork = None,
    timezone: options.Timezone = None,
    brokers: options.Brokers = None,
    city: options.City = None,
    port: options.Port = None,
    host: options.Host = None,
    trips: Annotated[Path | None, typer.Option(**options.TABLE, help="Past trips to start from.")] = None,
    traffic: options.TrafficFile = None,
    recording: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Start from its network, zone and model.")
    ] = None,
    train_from: Annotated[str | None, typer.Option(help="Until this date or time, only store events.")] = None,
    model: options.ModelKind = None,
    agents: Annotated[str | None, typer.Option(help="A module whose `app` has your own agents and sinks.")] = None,
    config: options.Config = None,
) -> None:
    """Learn from a city's topics and publish models. Without brokers, take events and answer queries over HTTP."""
    if bool(network) == bool(recording):
        raise InputError("give the road network with either --network or --recording")
    from contextlib import ExitStack, closing

    from dseta.settings import load_settings

    settings = load_settings(
        config,
        timezone=timezone,
        brokers=brokers,
        city=city,
        agents=agents,
        http={"host": host, "port": port},
        learning={"train_from": train_from, "model": model},
    )
    stream, layout, first = settings.stream, settings.layout, None
    if recording:
        from dseta.streams.recordings.recording import Recording

        recorded = Recording.load(recording)
        first, layout = recorded.served, recorded.layout
    zone = first.zone if first else settings.zone
    cluster = settings.cluster if settings.brokers else None
    if cluster:
        cluster.ensure_topics("trips", "traffic", "rejected", "alerts", "models")

    from dseta.agents import load_app
    from dseta.replay_store.store import Store
    from dseta.serving.http import run_until_signalled
    from dseta.streams.engine import Engine
    from dseta.streams.files.readers import read_events, read_network
    from dseta.streams.messages.decoding import Decoder
    from dseta.streams.service.lease import Lease
    from dseta.streams.service.process import learn_from_http, learn_from_kafka
    from dseta.streams.service.sinks import served_beyond
    from dseta.streams.watermark import set_aside

    team = load_app(settings.agents) if settings.agents else None
    links = read_network(network) if network else recorded.served.network
    with ExitStack() as stack:
        opened = stack.enter_context(Store(store))
        if cluster:
            lease = stack.enter_context(closing(Lease(cluster, store)))
            lease.acquire()
        engine = Engine(links, zone, opened, settings.learning, served_beyond(opened, cluster) if cluster else None)
        if first and engine.network is first.network:  # the store is new
            engine.adopt(first)
        if team:
            stack.enter_context(team.running(engine))
        if trips or traffic:
            engine.learn_history(
                set_aside(read_events(engine.network, zone, trips, traffic, stream.traffic_lag_s, layout))
            )
        decoder = Decoder(engine.network, zone, stream.traffic_lag_s, layout)
        if cluster:
            run_until_signalled(learn_from_kafka(engine, decoder, cluster, lease, stream, settings.http))
        else:
            run_until_signalled(learn_from_http(engine, decoder, settings.city, stream, settings.http))
