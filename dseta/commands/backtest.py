"""`dseta backtest`"""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from dseta.options import Config, ModelKind, NetworkFile, Timezone, TrafficFile, TripsFile, progress_bars

app = typer.Typer()


@app.command()
def backtest(
    network: NetworkFile,
    trips: TripsFile,
    test_from: Annotated[datetime, typer.Option(help="The local date on which the test starts.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="The folder for the predictions and the report.")],
    traffic: TrafficFile = None,
    timezone: Timezone = None,
    model: ModelKind = None,
    compare: Annotated[bool, typer.Option("--compare", help="Also run a river model and daily LightGBM.")] = False,
    ablate: Annotated[bool, typer.Option("--ablate", help="Also run the scheme without each of its parts.")] = False,
    config: Config = None,
) -> None:
    """Learn from what precedes a date, then live through the rest and report the error."""
    from dseta.evaluation import backtest as evaluation
    from dseta.evaluation.outputs import write_outputs
    from dseta.settings import load_settings
    from streams.readers import read_events, read_network

    settings = load_settings(config, timezone=timezone, learning={"model": model})
    zone, links = settings.zone, read_network(network)
    out.mkdir(parents=True, exist_ok=True)
    events = read_events(links, zone, trips, traffic, settings.stream.traffic_lag_s, settings.layout)
    with progress_bars() as progress:
        done = evaluation.backtest(
            links, zone, events, test_from, settings.learning, progress, peers=compare, ablate=ablate
        )
    write_outputs(done, out)
