"""`dseta schema`"""

import json
from typing import Literal

import typer

from dseta.options import Config

app = typer.Typer()


@app.command()
def schema(topic: Literal["trips", "traffic", "gps", "rejected", "alerts"], config: Config = None) -> None:
    """Print the JSON Schema of a topic's messages."""
    from dseta.model_core.validation.schemas import topic_schema
    from dseta.settings import load_settings

    typer.echo(json.dumps(topic_schema(topic, load_settings(config).layout.own), indent=2))
