"""`dseta backtest`"""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from dseta import options
from dseta.model_core.errors import InputError


def backtest(
    out: Annotated[Path, typer.Option(file_okay=False, help="The folder for the predictions and the report.")],
    network: options.OptionalNetwork = None,
    trips: options.OptionalTrips = None,
    traffic: options.TrafficFile = None,
    timezone: options.Timezone = None,
    test_from: Annotated[str | None, typer.Option(help="The local date on which the test starts.")] = None,
    recording: options.RecordingFile = None,
    model: options.ModelKind = None,
    ask: Annotated[
        Literal["planned", "points", "driven"] | None,
        typer.Option(help="What is known of a route as its trip leaves; by default the plan, or else two points."),
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Also run a river model and daily LightGBM.")] = False,
    ablate: Annotated[bool, typer.Option("--ablate", help="Also run the scheme without each of its parts.")] = False,
    config: options.Config = None,
) -> None:
    """Learn from what precedes a date, then live through the rest and report the error.

    A recording is lived through from its start, with its own network and model.
    """
    if any((network, trips, traffic)) if recording else not (network and trips and test_from):
        raise InputError("give either --network, --trips, --timezone and --test-from, or --recording")
    if compare and not test_from:
        raise InputError("the peers of --compare need days to learn from: give a --test-from within the recording")
    from dseta.settings import load_settings

    settings = load_settings(config, timezone=timezone, learning={"model": model, "ask": ask})

    from dseta.evaluation import backtest as evaluation
    from dseta.evaluation.outputs import write_outputs
    from dseta.streams.files.readers import read_events, read_network
    from dseta.streams.recordings.recording import Recording

    if recording:
        recorded = Recording.load(recording)
        served, (events, _) = recorded.served, recorded.events()
        zone, links = served.zone, served.network
    else:
        assert network
        served, zone, links = None, settings.zone, read_network(network)
        events = read_events(links, zone, trips, traffic, settings.stream.traffic_lag_s, settings.layout)
    first = options.time_of(test_from, zone, "--test-from") if test_from else recorded.start
    if len(events.trips) and (last := events.trips["depart"].to_numpy().max()) < first:
        raise InputError(
            f"the last trip leaves on {datetime.fromtimestamp(last, zone):%F}: give an earlier --test-from"
        )
    start = datetime.fromtimestamp(first, zone)
    out.mkdir(parents=True, exist_ok=True)
    with options.progress_bars() as progress:
        done = evaluation.backtest(
            links, zone, events, start, settings.learning, progress, peers=compare, ablate=ablate, served=served
        )
    write_outputs(done, out)
