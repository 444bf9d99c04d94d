"""`dseta serve`"""

import sys
from typing import Annotated

import typer

from dseta.options import Brokers, City, Config, Host, Port

app = typer.Typer()


@app.command()
def serve(
    brokers: Brokers = None,
    city: City = None,
    port: Port = None,
    host: Host = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="Answer in this many processes, which share one copy of the model (Linux)."),
    ] = None,
    config: Config = None,
) -> None:
    """Answer queries over HTTP with the models that the learner publishes."""
    from dseta.model_core.errors import InputError
    from dseta.serving.kafka import Cluster
    from dseta.settings import load_settings

    settings = load_settings(config, brokers=brokers, city=city, http={"host": host, "port": port})
    if not settings.brokers:
        raise InputError("give the Kafka brokers with --brokers HOST:PORT")
    if workers and sys.platform != "linux":
        raise InputError("--workers needs Linux")

    from dseta.serving.worker import run_worker

    run_worker(Cluster(settings.brokers, settings.city, settings.kafka), settings.http, workers)
