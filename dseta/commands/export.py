"""`dseta export`: what has been learned, for other programs."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dseta import options
from dseta.model_core.errors import InputError

if TYPE_CHECKING:
    from dseta.model_core.events.messages import Update
    from dseta.serving.kafka import Cluster
    from dseta.serving.predictor import Served

app = typer.Typer(name="export", help="Write what has been learned, for other programs.", no_args_is_help=True)


@app.command()
def speeds(
    format: Annotated[Literal["osrm", "csv"], typer.Option(help="OSRM's segment speed file, or a row for each link.")],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The file to write; it is replaced atomically.")],
    at: Annotated[str | None, typer.Option(help="The local time that the speeds are for; by default, now.")] = None,
    model_file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Read this in place of the serving topic.")
    ] = None,
    brokers: options.Brokers = None,
    city: options.City = None,
    config: options.Config = None,
) -> None:
    """Write the speed of every link: the weekly profile, with live traffic while that is fresh."""
    from dseta.settings import load_settings

    settings = load_settings(config, brokers=brokers, city=city)
    if brokers if model_file else not settings.brokers:
        raise InputError("give one source: --model-file or --brokers")
    if out.exists() and (not out.is_file() or (model_file and out.samefile(model_file))):
        raise InputError(f"--out would overwrite {out}")
    from dseta.speeds import link_speeds, write_speeds

    served = _from_file(model_file) if model_file else _from_topic(settings.cluster)
    snapshot = served.snapshot
    when = served.now() if at is None else options.time_of(at, snapshot.zone, "--at")
    rows = write_speeds(link_speeds(snapshot, when), format, out.resolve())
    local = datetime.fromtimestamp(when, snapshot.zone)
    typer.echo(f"wrote {out}: {rows:,} speeds for {local:%F %R %Z}, from the model {snapshot.version}")


def _from_file(path: Path) -> Served:
    from dseta.model_core.releases.snapshot import Snapshot
    from dseta.serving.predictor import Served
    from dseta.serving.validation import validate, validating

    snapshot = Snapshot.load(path)
    with validating(str(path)):
        validate(snapshot)
    return Served(snapshot, published_at=snapshot.clock)


def _from_topic(cluster: Cluster) -> Served:
    from dseta.serving.follower import read_once
    from dseta.serving.predictor import Served, advance

    served: Served | None = None

    def accept(update: Update, published_at: float) -> None:
        nonlocal served
        served = Served(advance(served.snapshot if served else None, update), published_at)

    read_once(cluster, accept)
    assert served
    return served
