"""`dseta import`"""

from pathlib import Path
from typing import Annotated

import typer

from dseta import options
from dseta.commands.store import StoreFolder
from dseta.model_core.errors import InputError


def import_(
    store: StoreFolder,
    trips: Annotated[Path | None, typer.Option(**options.TABLE, help="Past trips.")] = None,
    traffic: options.TrafficFile = None,
    config: options.Config = None,
) -> None:
    """Add past trips and traffic to a store, as if they had come in order. The learner may be running."""
    if not (trips or traffic):
        raise InputError("give --trips, --traffic or both")
    from dseta.replay_store.inbox import Import
    from dseta.settings import load_settings
    from dseta.streams.service.control import import_history

    settings = load_settings(config)
    files = [str(path.resolve()) if path else None for path in (trips, traffic)]
    command = Import(files[0], files[1], settings.stream.traffic_lag_s, settings.layout.model_dump_json())
    typer.echo(import_history(store, command, settings.learning))
