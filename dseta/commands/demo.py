"""`dseta demo`"""

from dataclasses import replace
from datetime import datetime, time
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from dseta.options import Port, progress_bars


def demo(
    out: Annotated[Path, typer.Option(file_okay=False, help="The folder for the city and the report.")] = Path(
        "out/demo"
    ),
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another city.")] = 0,
    serve: Annotated[bool, typer.Option("--serve", help="Run it live instead, with the status page.")] = False,
    port: Port = None,
) -> None:
    """Run the whole loop on a small simulated city. No broker is needed."""
    if serve:
        from dseta.live_demo import serve_demo
        from dseta.settings import load_settings

        serve_demo(out, seed, load_settings(http={"port": port}).http)
    else:
        _backtest(out, seed)


def _backtest(out: Path, seed: int) -> None:
    import orjson

    from dseta import load
    from dseta.evaluation.backtest import backtest
    from dseta.evaluation.outputs import write_outputs
    from dseta.model_core.settings import LearningSettings
    from dseta.simulator import DEMO, simulate
    from dseta.streams.files.readers import read_events, read_network

    with progress_bars() as progress:
        task = progress.add_task("Simulating a city", total=None)
        city, zone = simulate(DEMO, seed), ZoneInfo(DEMO.zone)
        city.write(out)
        network = read_network(out / "links.csv")
        events = read_events(network, zone, out / "trips.parquet", out / "traffic.parquet")
        progress.update(task, total=1, completed=1)
        done = backtest(network, zone, events, datetime.combine(DEMO.test_from, time()), LearningSettings(), progress)
    write_outputs(replace(done, result=replace(done.result, title="A simulated city", simulated=True)), out)

    trip = city.between_points().trips.row(-1, named=True)
    query = {name: trip[name] for name in ("origin", "destination", "depart")}
    print("A sample query:", orjson.dumps(query).decode())
    print("Its ETA:", orjson.dumps(load(out / "model.safetensors").predict(query)).decode())
