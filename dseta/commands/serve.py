"""`dseta serve`"""

import typer

from dseta.options import Brokers, City, Config, Host, Port

app = typer.Typer()


@app.command()
def serve(
    brokers: Brokers = None, city: City = None, port: Port = None, host: Host = None, config: Config = None
) -> None:
    """Answer queries over HTTP with the models that the learner publishes."""
    from dseta.settings import load_settings
    from model_core.errors import InputError
    from serving.kafka import Cluster

    settings = load_settings(config, brokers=brokers, city=city, http={"host": host, "port": port})
    if not settings.brokers:
        raise InputError("give the Kafka brokers with --brokers HOST:PORT")

    from serving.worker import run_worker

    run_worker(Cluster(settings.brokers, settings.city, settings.kafka), settings.http)
