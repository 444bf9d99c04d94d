"""`dseta schema`"""

import json
from typing import Literal

import typer

app = typer.Typer()


@app.command()
def schema(topic: Literal["trips", "traffic", "gps", "rejected", "alerts"]) -> None:
    """Print the JSON Schema of a topic's messages."""
    from dseta.model_core.validation.schemas import topic_schema

    typer.echo(json.dumps(topic_schema(topic), indent=2))
