"""`dseta serve`"""

from typing import Annotated

import typer

from dseta.options import Brokers, City, Config, Host, Port


def serve(
    brokers: Brokers = None,
    city: City = None,
    port: Port = None,
    host: Host = None,
    workers: Annotated[
        int,
        typer.Option(min=1, max=256, help="Answer in this many processes, which share one copy of the model."),
    ] = 1,
    config: Config = None,
) -> None:
    """Answer queries over HTTP with the models that the learner publishes."""
    from dseta.settings import load_settings

    settings = load_settings(config, brokers=brokers, city=city, http={"host": host, "port": port})
    cluster = settings.cluster

    from dseta.serving.worker import run_worker

    run_worker(cluster, settings.http, workers)
